import java.time.Duration;
import java.time.Instant;
import java.util.Map;
import java.util.function.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reads whole topics. */
final class Topics {
  private static final Duration READ_TIMEOUT = Duration.ofMinutes(5);
  private final KafkaConsumer<byte[], byte[]> consumer;

  Topics(String brokers) {
    Map<String, Object> settings = Map.of("bootstrap.servers", brokers, "fetch.max.wait.ms", 10);
    consumer = new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  void read(String topic, Consumer<ConsumerRecord<byte[], byte[]>> each) {
    var partitions =
        consumer.partitionsFor(topic).stream().map(it -> new TopicPartition(topic, it.partition())).toList();
    consumer.assign(partitions);
    consumer.seekToBeginning(partitions);
    var ends = consumer.endOffsets(partitions);
    var deadline = Instant.now().plus(READ_TIMEOUT);
    while (partitions.stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
      if (Instant.now().isAfter(deadline)) {
        throw new IllegalStateException("cannot read " + topic + " to its end");
      }
      consumer.poll(Duration.ofMillis(100)).forEach(each);
    }
  }
}
