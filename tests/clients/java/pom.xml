<!-- Builds the library together with the programs that use it, so that nothing is installed into ~/.m2. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example.outrigger</groupId>
  <artifactId>all</artifactId>
  <version>0.1.0</version>
  <packaging>pom</packaging>

  <modules>
    <module>../../../clients/java</module>
    <module>../../../examples/java</module>
    <module>../../../examples/spring-boot</module>
    <module>worker</module>
  </modules>
</project>
