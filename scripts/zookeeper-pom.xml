<?xml version="1.0" encoding="UTF-8"?>
<!-- ZooKeeper, and the last Kafka that runs on it. `scripts/tools zookeeper` fetches them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>outrigger</groupId>
  <artifactId>zookeeper</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <!-- It depends on ZooKeeper 3.8.4, and on all that a ZooKeeper server needs. -->
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka_2.13</artifactId>
      <version>3.9.2</version>
    </dependency>
    <!-- Without a logging backend, a server that fails says nothing. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
