import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** One run of a contender. */
record Job(String brokers, String group, String topic, String deadLetterTopic, Loans loans) {
  Map<String, Object> consumerProperties() {
    return new HashMap<>(Map.of(
        "bootstrap.servers", brokers,
        "group.id", group,
        "enable.auto.commit", false,
        "auto.offset.reset", "earliest",
        "key.deserializer", ByteArrayDeserializer.class,
        "value.deserializer", ByteArrayDeserializer.class));
  }

  /** As durable as nixie's. */
  Map<String, Object> producerProperties() {
    return new HashMap<>(Map.of(
        "bootstrap.servers", brokers,
        "acks", "all",
        "enable.idempotence", true,
        "key.serializer", ByteArraySerializer.class,
        "value.serializer", ByteArraySerializer.class));
  }
}
