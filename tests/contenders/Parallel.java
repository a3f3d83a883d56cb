import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.List;
import org.apache.kafka.clients.consumer.KafkaConsumer;

/** Confluent's Parallel Consumer, with nixie's order and concurrency. */
final class Parallel {
  static AutoCloseable start(Job job) {
    var options = ParallelConsumerOptions.<byte[], byte[]>builder()
        .consumer(new KafkaConsumer<>(job.consumerProperties()))
        .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
        .maxConcurrency(64)
        .commitInterval(Duration.ofSeconds(1))
        // It looks for auto-commit in a private field, which Kafka 4's client has moved.
        .ignoreReflectiveAccessExceptionsForAutoCommitDisabledCheck(true)
        .build();
    ParallelStreamProcessor<byte[], byte[]> processor = ParallelStreamProcessor.createEosStreamProcessor(options);
    processor.subscribe(List.of(job.topic()));
    processor.poll(context -> job.loans().process(context.value()));
    return processor::close;
  }
}
