import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;

/**
 * Runs one contender again and again, so that its JVM stays warm. The arguments are the contender and the brokers.
 *
 * <p>A line "GROUP TOPIC DLT [URL]" starts a run. The next line ends it, and is answered with the count of records that
 * were processed.
 */
public final class Main {
  public static void main(String[] arguments) throws Exception {
    BufferedReader orders = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String order = orders.readLine(); order != null; order = orders.readLine()) {
      String[] words = order.split(" ");
      Loans loans = new Loans(words.length > 3 ? words[3] : null);
      AutoCloseable running = start(arguments[0], new Job(arguments[1], words[0], words[1], words[2], loans));
      orders.readLine();
      running.close();
      System.out.println(loans.processed());
    }
  }

  private static AutoCloseable start(String contender, Job job) {
    return switch (contender) {
      case "spring-defaults" -> SpringListeners.withDefaults(job);
      case "spring-tuned-record" -> SpringListeners.tunedByRecord(job);
      case "spring-tuned-batch" -> SpringListeners.tunedByBatch(job);
      case "textbook" -> new TextbookLoop(job);
      case "parallel-consumer" -> Parallel.start(job);
      default -> throw new IllegalArgumentException(contender);
    };
  }
}
