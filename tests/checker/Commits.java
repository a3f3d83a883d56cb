import java.nio.ByteBuffer;
import java.time.Instant;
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

  private final String group;
  private final Waiting waiting;
  private final Resets resets;
  private final Report report;
  private final Map<String, OffsetCommitValue> highest = new HashMap<>();
  /** By partition, the falls that no commit has made good yet. */
  private final Map<String, String> falls = new HashMap<>();

  Commits(String group, Waiting waiting, Resets resets, Report report) {
    this.group = group;
    this.waiting = waiting;
    this.resets = resets;
    this.report = report;
  }

  void read(Topics topics) {
    report.count("late commits", 0);
    report.count("commits of offset resets", 0);
    topics.read("__consumer_offsets", stored -> {
      var keyBytes = ByteBuffer.wrap(stored.key());
      if (keyBytes.getShort() == OFFSET_COMMIT && stored.value() != null) {
        var key = new OffsetCommitKey(new ByteBufferAccessor(keyBytes), (short) 0);
        var valueBytes = ByteBuffer.wrap(stored.value());
        short version = valueBytes.getShort();
        if (key.group().equals(group)) {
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
    boolean isReset = resets.includes(key.partition(), commit);
    if (commit.offset() < top.offset() && !isReset) {
      var when = Instant.ofEpochMilli(commit.commitTimestamp());
      String fall = "%s: %s from %d to %d at %s".formatted(group, partition, top.offset(), commit.offset(), when);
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
    if (!key.topic().equals("chaos")) {
      report.violated(Report.Violation.STRAY_COMMIT, group + ": " + partition);
    } else if (isReset) {
      // It points to no checkpoint. The next owner's first commit must name every waiting record again.
      report.count("commits of offset resets", 1);
    } else {
      var metadata = Metadata.parse(commit.offset(), commit.metadata());
      waiting.check(key.partition(), top.offset(), commit.offset(), metadata, commit.commitTimestamp());
    }
  }
}
