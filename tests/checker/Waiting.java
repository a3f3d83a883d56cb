import java.time.Instant;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Set;
import java.util.TreeMap;

/**
 * The records that a commit passes before they have ended. Each must have a copy on a retry topic, and the commit must
 * point to a checkpoint that names the copy. Otherwise a crash at that moment would lose the record.
 */
final class Waiting {
  private final Fates fates;
  private final Source source;
  private final Checkpoints checkpoints;
  private final Report report;
  /** By partition and offset, those that were below an earlier commit and had not ended. */
  private final Map<Integer, NavigableMap<Long, Source.Original>> unended = new HashMap<>();

  private final Set<Long> secondsWithCommits = new HashSet<>();
  private final Set<Long> secondsWithFollowers = new HashSet<>();

  Waiting(Fates fates, Source source, Checkpoints checkpoints, Report report) {
    this.fates = fates;
    this.source = source;
    this.checkpoints = checkpoints;
    this.report = report;
  }

  /** The partition's commit has moved from one offset to the other, at that time. */
  void check(int partition, long from, long to, Metadata metadata, long time) {
    var below = unended.computeIfAbsent(partition, it -> new TreeMap<>());
    below.values().removeIf(original -> fates.endedAt[original.number()] <= time);
    requireCopies(partition, from, to, time).forEach(original -> below.put(original.offset(), original));
    var passed = new ArrayList<>(below.headMap(to).values());
    metadata.settled().forEach(range -> passed.addAll(requireCopies(partition, range.start(), range.end(), time)));
    requireNamed(partition, passed, metadata, time);
  }

  /** These counts show whether the traffic and the faults have reached the waiting records. */
  void count() {
    report.count("checkpoints that no commit points to", checkpoints.unused());
    long percent = 100L * secondsWithFollowers.size() / Math.max(secondsWithCommits.size(), 1);
    report.count("% of the time with followers on Kafka", percent);
  }

  /** Returns the records of that range that wait on a retry topic. */
  private List<Source.Original> requireCopies(int partition, long start, long end, long time) {
    var waiting = new ArrayList<Source.Original>();
    for (var original : source.partition(partition).subMap(start, end).values()) {
      if (fates.endedAt[original.number()] <= time) {
        continue;
      }
      if (fates.copiedAt[original.number()] <= time) {
        waiting.add(original);
      } else {
        String what = "had neither ended nor a copy at " + Instant.ofEpochMilli(time);
        report.violated(Report.Violation.EARLY_COMMIT, fates.describe(original, what));
      }
    }
    return waiting;
  }

  private void requireNamed(int partition, List<Source.Original> passed, Metadata metadata, long time) {
    var when = Instant.ofEpochMilli(time);
    var entries = checkpoints.entries("chaos:" + partition, metadata.chain(), time);
    if (entries == null || entries.size() != metadata.waiting()) {
      String what = entries == null ? "is not whole" : "has " + entries.size() + ", and not " + metadata.waiting();
      var example = "%s: %s of partition %d at %s %s".formatted(fates.group, metadata.chain(), partition, when, what);
      report.violated(Report.Violation.BROKEN_CHAIN, example);
      return;
    }
    var named = new HashSet<Source.Original>();
    secondsWithCommits.add(time / 1000);
    for (var entry : entries) {
      var original = fates.copiedTo(entry.copy(), time);
      if (original != null) {
        named.add(original);
        if (entry.isFollower()) {
          secondsWithFollowers.add(time / 1000);
        }
      }
    }
    for (var original : passed) {
      if (!named.contains(original)) {
        String what = "is not in " + metadata.chain() + " at " + when;
        report.violated(Report.Violation.NOT_IN_CHECKPOINT, fates.describe(original, what));
      }
    }
  }
}
