import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.springframework.kafka.KafkaException;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.BatchListenerFailedException;
import org.springframework.kafka.listener.BatchMessageListener;
import org.springframework.kafka.listener.ConcurrentMessageListenerContainer;
import org.springframework.kafka.listener.ContainerProperties;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.listener.MessageListener;

/** Spring Kafka's containers, without Spring Boot and without an annotated listener's argument conversion. */
final class SpringListeners {
  /** The source's partitions. More consumers would idle. */
  private static final int CONCURRENCY = 6;

  static AutoCloseable withDefaults(Job job) {
    return start(job, byRecord(job), false);
  }

  static AutoCloseable tunedByRecord(Job job) {
    return start(job, byRecord(job), true);
  }

  static AutoCloseable tunedByBatch(Job job) {
    BatchMessageListener<byte[], byte[]> listener = records -> {
      int index = 0;
      for (ConsumerRecord<byte[], byte[]> record : records) {
        try {
          job.loans().process(record.value());
        } catch (Loans.Rejected rejected) {
          throw new BatchListenerFailedException(rejected.getMessage(), rejected, index);
        }
        index++;
      }
    };
    return start(job, listener, true);
  }

  private static MessageListener<byte[], byte[]> byRecord(Job job) {
    return record -> job.loans().process(record.value());
  }

  private static AutoCloseable start(Job job, Object listener, boolean isTuned) {
    Map<String, Object> consuming = job.consumerProperties();
    Map<String, Object> producing = job.producerProperties();
    if (isTuned) {
      consuming.put("max.poll.records", 5000);
      // The recoverer awaits each letter.
      producing.put("linger.ms", 0);
    }
    var producers = new DefaultKafkaProducerFactory<byte[], byte[]>(producing);
    var recoverer = new DeadLetterPublishingRecoverer(
        new KafkaTemplate<>(producers), (record, error) -> new TopicPartition(job.deadLetterTopic(), record.partition()));
    var handler = new DefaultErrorHandler(recoverer);
    // nixie parks a rejected record at once, too.
    handler.addNotRetryableExceptions(Loans.Rejected.class);

    var properties = new ContainerProperties(job.topic());
    properties.setMessageListener(listener);
    var container =
        new ConcurrentMessageListenerContainer<>(new DefaultKafkaConsumerFactory<byte[], byte[]>(consuming), properties);
    container.setCommonErrorHandler(handler);
    if (isTuned) {
      container.setConcurrency(CONCURRENCY);
      container.getContainerProperties().setSyncCommits(false);
      recoverer.setVerifyPartition(false);
      handler.setSeekAfterError(false);
      handler.setLogLevel(KafkaException.Level.DEBUG);
    }
    // Or a slow run would first finish a poll's records.
    container.getContainerProperties().setStopImmediate(true);
    container.start();
    return () -> {
      container.stop();
      producers.destroy();
    };
  }
}
