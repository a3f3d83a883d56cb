import java.nio.ByteBuffer;
import java.time.Instant;
import java.util.Base64;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.common.protocol.ByteBufferAccessor;
import org.apache.kafka.coordinator.group.generated.OffsetCommitKey;
import org.apache.kafka.coordinator.group.generated.OffsetCommitValue;

/**
 * Every commit that the group ever made. One that passes an unsettled record shows here even if no crash
 * happened to turn it into a loss.
 */
final class Commits {
  private static final short OFFSET_COMMIT = 1;
  /** A broker that has stalled may take a request that timed out just after the one that replaced it. */
  private static final long LATE_MILLIS = 2000;

  private final Fates fates;
  private final Source source;
  private final Report report;
  private final Map<String, OffsetCommitValue> highest = new HashMap<>();
  /** By partition, the falls that no commit has made good yet. */
  private final Map<String, String> falls = new HashMap<>();

  Commits(Fates fates, Source source, Report report) {
    this.fates = fates;
    this.source = source;
    this.report = report;
  }

  void read(Topics topics) {
    report.count("late commits", 0);
    topics.read("__consumer_offsets", stored -> {
      var keyBytes = ByteBuffer.wrap(stored.key());
      if (keyBytes.getShort() == OFFSET_COMMIT && stored.value() != null) {
        var key = new OffsetCommitKey(new ByteBufferAccessor(keyBytes), (short) 0);
        var valueBytes = ByteBuffer.wrap(stored.value());
        short version = valueBytes.getShort();
        if (key.group().equals(fates.group)) {
          check(key, new OffsetCommitValue(new ByteBufferAccessor(valueBytes), version));
        }
      }
    });
    falls.values().forEach(fall -> report.violated(Report.Violation.FALLING_COMMIT, fall));
  }

  private void check(OffsetCommitKey key, OffsetCommitValue commit) {
    report.count("commits", 1);
    String partition = key.topic() + ":" + key.partition();
    var top = highest.getOrDefault(partition, new OffsetCommitValue());
    if (commit.offset() < top.offset()) {
      var when = Instant.ofEpochMilli(commit.commitTimestamp());
      String fall = "%s: %s from %d to %d at %s".formatted(fates.group, partition, top.offset(), commit.offset(), when);
      if (commit.commitTimestamp() - top.commitTimestamp() <= LATE_MILLIS) {
        report.count("late commits", 1);
        falls.put(partition, fall);
      } else {
        report.violated(Report.Violation.FALLING_COMMIT, fall);
      }
      return;
    }
    highest.put(partition, commit);
    falls.remove(partition);
    if (key.topic().equals("chaos")) {
      requireSettled(key.partition(), top.offset(), commit.offset(), commit);
      checkMetadata(key.partition(), commit);
    }
  }

  private void checkMetadata(int partition, OffsetCommitValue commit) {
    String prefix = "nixie1:" + commit.offset() + ":";
    if (commit.metadata().startsWith(prefix)) {
      var runs = ByteBuffer.wrap(Base64.getUrlDecoder().decode(commit.metadata().substring(prefix.length())));
      for (long end = commit.offset(); runs.hasRemaining(); ) {
        long start = end + varint(runs);
        end = start + varint(runs);
        requireSettled(partition, start, end, commit);
      }
    }
  }

  private void requireSettled(int partition, long start, long end, OffsetCommitValue commit) {
    for (var original : source.partition(partition).subMap(start, end).values()) {
      if (fates.settledAt[original.number()] > commit.commitTimestamp()) {
        String what = "was not settled at " + Instant.ofEpochMilli(commit.commitTimestamp());
        report.violated(Report.Violation.EARLY_COMMIT, fates.describe(original, what));
      }
    }
  }

  /** Kafka's own reader is in another package from one version to the next. */
  private static long varint(ByteBuffer bytes) {
    byte lowest = bytes.get();
    return lowest >= 0 ? lowest : (lowest & 0x7f) | varint(bytes) << 7;
  }
}
