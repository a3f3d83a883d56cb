import java.io.IOException;
import java.nio.file.Path;
import java.util.List;

/**
 * Accounts for every record of a chaos run, from what Kafka and the service hold. It knows nixie only by
 * its manual, and reads with Kafka's Java client.
 */
public final class Checker {
  private Checker() {}

  /** The brokers, the service's journal, the count of records and of the clean part's, and `concurrency`. */
  public static void main(String[] arguments) throws IOException {
    var topics = new Topics(arguments[0]);
    var source = new Source(topics, Integer.parseInt(arguments[2]));
    var report = new Report();
    report.count("records", source.size());
    var journal = Path.of(arguments[1]);
    var overflow = new Overflow(topics);
    for (String group : List.of("ladder", "strict", "batched")) {
      var fates = new Fates(group, source, report);
      fates.read(topics, overflow);
      var order = new Order(fates, source, report);
      order.readCalls(journal, Integer.parseInt(arguments[4]));
      order.readOutputs(topics);
      fates.account(Integer.parseInt(arguments[3]));
      var waiting = new Waiting(fates, source, new Checkpoints(topics, group), report);
      new Commits(group, waiting, new Resets(journal, group), report).read(topics);
      waiting.count();
    }
    System.out.println(report.json());
  }
}
