import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/**
 * The order of each key's calls and outputs. Calls may start again from an earlier record, as after a crash,
 * but never pass one over, and the newest has the last word.
 */
final class Order {
  /** Of one key: the turn that came last, and the highest so far. */
  private static final class Lane {
    int last = -1;
    int highest = -1;
  }

  private static final int NO_TURN = -1;
  private final Fates fates;
  private final Source source;
  private final Report report;
  private final Report.Violation violation;
  /** Each record's place among those of its key whose order is promised. */
  private final int[] turns;

  Order(Fates fates, Source source, Report report) {
    this.fates = fates;
    this.source = source;
    this.report = report;
    boolean hasRetryTopics = !fates.group.equals("strict");
    violation = hasRetryTopics ? Report.Violation.ORDER_WITH_RETRY_TOPICS : Report.Violation.ORDER_IN_PLACE;
    turns = new int[source.size()];
    Arrays.fill(turns, NO_TURN);
    for (var originals : source.byKey.values()) {
      int turn = 0;
      for (var original : originals.stream().filter(fates::keepsItsTurn).toList()) {
        turns[original.number()] = turn++;
      }
    }
  }

  /** The calls that an instance had in flight when it was frozen may come late. No others may. */
  void readCalls(Path journal, int concurrency) throws IOException {
    Map<String, Lane> lanes = new HashMap<>();
    Map<String, Integer> inFlightAtThaw = new HashMap<>();
    report.count("late calls of frozen instances", 0);
    try (var lines = Files.lines(journal)) {
      lines.map(line -> line.split(" ")).forEach(words -> {
        if (words[0].equals("thaw")) {
          inFlightAtThaw.put(words[1], concurrency);
        } else if (words[0].equals("call") && words[2].equals(fates.group)) {
          boolean mayBeLate = inFlightAtThaw.merge(words[1], -1, Integer::sum) >= 0;
          called(lanes, source.get(Integer.parseInt(words[3])), words[1], mayBeLate);
        }
      });
    }
    lanes.forEach((key, lane) -> {
      if (lane.last != lane.highest) {
        report.violated(violation, fates.group + ": an older record of " + key + " has the last word");
      }
    });
  }

  /** Repeats aside. */
  void readOutputs(Topics topics) {
    Map<String, Integer> highest = new HashMap<>();
    topics.read("chaos." + fates.group, stored -> {
      var original = source.get(Integer.parseInt(Copy.of(stored).words()[0]));
      int turn = turns[original.number()];
      if (turn > highest.getOrDefault(original.key(), -1) + 1) {
        report.violated(violation, fates.describe(original, "passed an earlier output"));
      }
      highest.merge(original.key(), turn, Math::max);
    });
  }

  private void called(Map<String, Lane> lanes, Source.Original original, String instance, boolean mayBeLate) {
    fates.reached(Fates.Place.SERVICE, original);
    int turn = turns[original.number()];
    if (turn == NO_TURN) {
      return;
    }
    var lane = lanes.computeIfAbsent(original.key(), key -> new Lane());
    if (mayBeLate && turn != lane.last + 1 && turn <= lane.highest + 1) {
      report.count("late calls of frozen instances", 1);
    } else {
      if (turn > lane.last + 1) {
        String what = "came from " + instance + " in turn " + turn + ", after turn " + lane.last;
        report.violated(violation, fates.describe(original, what));
      }
      lane.last = turn;
    }
    lane.highest = Math.max(lane.highest, turn);
  }
}
