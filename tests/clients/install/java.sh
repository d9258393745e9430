# A test JVM lives for seconds, so starting quickly matters more than its best speed.
quick=(-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData)

# One Maven run packages a copy of the library, and builds the programs against that jar and its pom.
tar -C "$ROOT" --exclude target -c proto clients/java examples/java examples/spring-boot tests/clients/java | tar -x
MAVEN_OPTS="${quick[*]}" mvn --batch-mode --quiet --file tests/clients/java -DskipTests \
  package org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies

# OpenTelemetry is optional, so only the worker has it.
example=examples/java/target worker=tests/clients/java/worker/target
libraries="$example/dependency/*"
test -z "$(find "$example/dependency" -name 'opentelemetry-*')"
readme_block java java >Billing.java
javac "${quick[@]/#/-J}" -Xlint:all -Werror -cp "$libraries" -d readme Billing.java

# A JVM does not answer a signal that it inherits as ignored, as SIGINT is in a shell's background job.
java=(env --default-signal=INT java "${quick[@]}")
program example "${java[@]}" -cp "$example/classes:$libraries" Orders
program readme "${java[@]}" -cp "readme:$libraries" Billing
program spring "${java[@]}" -jar examples/spring-boot/target/billing-0.1.0.jar
program worker "${java[@]}" -cp "$worker/classes:$worker/dependency/*" Worker
console="$(echo "$worker"/dependency/junit-platform-console-standalone-*.jar)"
program kit "${java[@]}" -cp "$console:$example/classes:$example/test-classes:$libraries" \
  org.junit.platform.console.ConsoleLauncher execute --select-class OrdersTest --fail-if-no-tests
