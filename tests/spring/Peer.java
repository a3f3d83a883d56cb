import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.BackOff;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.kafka.listener.DeadLetterPublishingRecoverer;
import org.springframework.kafka.listener.DefaultErrorHandler;
import org.springframework.kafka.support.KafkaHeaders;
import org.springframework.messaging.handler.annotation.Header;
import org.springframework.scheduling.TaskScheduler;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;
import org.springframework.util.backoff.FixedBackOff;

/** A Spring Kafka application that parks letters in both of its ways, and reads nixie's. */
@EnableKafka
@Configuration(proxyBeanMethods = false)
public class Peer {
  private static String brokers;

  public static void main(String[] arguments) throws InterruptedException {
    brokers = arguments[0];
    new AnnotationConfigApplicationContext(Peer.class, Listeners.class);
    new CountDownLatch(1).await();
  }

  @Bean
  KafkaTemplate<String, String> kafkaTemplate() {
    Map<String, Object> settings = Map.of("bootstrap.servers", brokers);
    return new KafkaTemplate<>(
        new DefaultKafkaProducerFactory<>(settings, new StringSerializer(), new StringSerializer()));
  }

  @Bean
  ConcurrentKafkaListenerContainerFactory<String, String> kafkaListenerContainerFactory(
      KafkaTemplate<String, String> template) {
    Map<String, Object> settings = Map.of("bootstrap.servers", brokers, "auto.offset.reset", "earliest");
    var factory = new ConcurrentKafkaListenerContainerFactory<String, String>();
    factory.setConsumerFactory(
        new DefaultKafkaConsumerFactory<>(settings, new StringDeserializer(), new StringDeserializer()));
    factory.setCommonErrorHandler(
        new DefaultErrorHandler(new DeadLetterPublishingRecoverer(template), new FixedBackOff(0, 0)));
    return factory;
  }

  @Bean
  TaskScheduler scheduler() {
    return new ThreadPoolTaskScheduler();
  }

  public static class Listeners {
    @KafkaListener(topics = "spring-plain", groupId = "spring-plain")
    public void plain(String value) {
      work(value);
    }

    @RetryableTopic(attempts = "2", backOff = @BackOff(delay = 100), autoCreateTopics = "false")
    @KafkaListener(topics = "spring-retrying", groupId = "spring-retrying")
    public void retrying(String value) {
      work(value);
    }

    @KafkaListener(topics = "spring-reads.DLT", groupId = "spring-reader")
    public void letter(
        String value,
        @Header(KafkaHeaders.DLT_ORIGINAL_TOPIC) String topic,
        @Header(KafkaHeaders.DLT_ORIGINAL_PARTITION) int partition,
        @Header(KafkaHeaders.DLT_ORIGINAL_OFFSET) long offset,
        @Header(KafkaHeaders.DLT_EXCEPTION_FQCN) String errorType) {
      System.out.println("letter " + topic + ":" + partition + ":" + offset + " " + errorType + " " + value);
    }

    private static void work(String value) {
      if (value.startsWith("bad")) {
        throw new IllegalStateException("no stock for " + value);
      }
      System.out.println("processed " + value);
    }
  }
}
