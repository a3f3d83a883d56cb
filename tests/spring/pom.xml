<?xml version="1.0" encoding="UTF-8"?>
<!-- The jars of Peer.java. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>nixie</groupId>
  <artifactId>spring-peer</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.springframework.kafka</groupId>
      <artifactId>spring-kafka</artifactId>
      <version>${spring.version}</version>
    </dependency>
  </dependencies>
</project>
