import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;

/** Process, or park and wait; then commit that record and wait. */
final class TextbookLoop implements AutoCloseable {
  private final FutureTask<Void> loop;
  private volatile boolean isStopping;

  TextbookLoop(Job job) {
    loop = new FutureTask<>(() -> run(job));
    new Thread(loop).start();
  }

  private Void run(Job job) throws InterruptedException, ExecutionException {
    Map<String, Object> producing = job.producerProperties();
    producing.put("linger.ms", 0);
    try (var consumer = new KafkaConsumer<byte[], byte[]>(job.consumerProperties());
        var producer = new KafkaProducer<byte[], byte[]>(producing)) {
      consumer.subscribe(List.of(job.topic()));
      while (!isStopping) {
        for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(100))) {
          if (isStopping) {
            break;
          }
          try {
            job.loans().process(record.value());
          } catch (Loans.Rejected rejected) {
            record.headers().add("error", rejected.getMessage().getBytes());
            producer.send(new ProducerRecord<>(job.deadLetterTopic(), null, record.key(), record.value(), record.headers()))
                .get();
          }
          consumer.commitSync(
              Map.of(new TopicPartition(record.topic(), record.partition()), new OffsetAndMetadata(record.offset() + 1)));
        }
      }
    }
    return null;
  }

  @Override
  public void close() throws ExecutionException {
    isStopping = true;
    try {
      loop.get();
    } catch (InterruptedException interrupted) {
      Thread.currentThread().interrupt();
    }
  }
}
