import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.kafka.coordinator.group.generated.OffsetCommitValue;

/** The commits that the run made itself, as Kafka's reset tool would. */
final class Resets {
  private record Reset(int partition, long offset, long beganAt, long endedAt) {}

  private final List<Reset> resets;

  /** The journal has a line `reset GROUP PARTITION OFFSET BEGAN ENDED` for each. */
  Resets(Path journal, String group) throws IOException {
    try (var lines = Files.lines(journal)) {
      resets = lines.filter(line -> line.startsWith("reset " + group + " ")).map(Resets::parse).toList();
    }
  }

  boolean includes(int partition, OffsetCommitValue commit) {
    long time = commit.commitTimestamp();
    return commit.metadata().isEmpty()
        && resets.stream().anyMatch(it ->
            it.partition == partition && it.offset == commit.offset() && it.beganAt <= time && time <= it.endedAt);
  }

  private static Reset parse(String line) {
    var words = line.split(" ");
    return new Reset(
        Integer.parseInt(words[2]), Long.parseLong(words[3]), Long.parseLong(words[4]), Long.parseLong(words[5]));
  }
}
