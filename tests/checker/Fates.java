import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.Arrays;
import java.util.EnumMap;
import java.util.EnumSet;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** Where each record ended for one group, against where it should have. */
final class Fates {
  enum Place {
    SERVICE,
    OUTPUT,
    DLT,
    QUARANTINE,
    SKIPPED,
    RETRY
  }

  private record RetryCopy(Source.Original original, long writtenAt) {}

  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Set<Place> FINAL = EnumSet.complementOf(EnumSet.of(Place.RETRY));
  private static final Set<Place> DELIVERED = EnumSet.of(Place.SERVICE, Place.OUTPUT);

  final String group;
  /** When Kafka first had each record's output, letter or skip event, by the brokers' clock. */
  final long[] endedAt;
  /** When Kafka first had a copy of each record on a retry topic. */
  final long[] copiedAt;

  private final Source source;
  private final Report report;
  private final Map<Place, int[]> copies = new EnumMap<>(Place.class);
  private final Map<Checkpoints.Location, RetryCopy> retryCopies = new HashMap<>();

  Fates(String group, Source source, Report report) {
    this.group = group;
    this.source = source;
    this.report = report;
    endedAt = new long[source.size()];
    Arrays.fill(endedAt, Long.MAX_VALUE);
    copiedAt = endedAt.clone();
    for (var place : Place.values()) {
      copies.put(place, new int[source.size()]);
    }
  }

  /** The group that runs batches calls no service, and has no output for every second good record. */
  private Set<Place> expected(Source.Original original) {
    var places = EnumSet.copyOf(expectedWithService(original.fate()));
    if (group.equals("batched")) {
      places.remove(Place.SERVICE);
      if (original.fate().equals("good") && original.number() % 2 == 1) {
        places.remove(Place.OUTPUT);
      }
    }
    return places;
  }

  private static Set<Place> expectedWithService(String fate) {
    return switch (fate) {
      case "corrupt" -> Set.of(Place.QUARANTINE);
      case "trap", "stubborn" -> Set.of(Place.DLT);
      case "repeat" -> Set.of(Place.SKIPPED);
      case "rejected" -> Set.of(Place.DLT, Place.SERVICE, Place.OUTPUT);
      default -> DELIVERED;
    };
  }

  void read(Topics topics, Overflow overflow) {
    topics.read("chaos." + group, stored -> {
      var copy = Copy.of(stored);
      take(Place.OUTPUT, source.get(Integer.parseInt(copy.words()[0])), copy, overflow);
    });
    var parked = Map.of("DLT", Place.DLT, "quarantine", Place.QUARANTINE);
    parked.forEach((suffix, place) -> topics.read("chaos." + suffix, stored -> {
      var copy = Copy.of(stored);
      if (group.equals(copy.evidence("x-failed-by"))) {
        take(place, originalOf(copy), copy, overflow);
      }
    }));
    List.of(1, 2).forEach(tier -> topics.read("chaos.retry." + tier, stored -> {
      var copy = Copy.of(stored);
      // A follower has not failed, so it has no `x-failed-by`.
      if (group.equals(copy.evidence("kafka_dlt-original-consumer-group"))) {
        var location = new Checkpoints.Location(tier, stored.partition(), stored.offset());
        retryCopies.put(location, new RetryCopy(originalOf(copy), stored.timestamp()));
        take(Place.RETRY, originalOf(copy), copy, overflow);
      }
    }));
    topics.read("chaos.DLT.audit", stored -> {
      var event = parse(stored.value());
      if (event.path("action").asText().equals("skip") && event.path("consumer_group").asText().equals(group)) {
        var partition = source.partition(event.get("original_partition").asInt());
        settle(Place.SKIPPED, partition.get(event.get("original_offset").asLong()), stored.timestamp());
      }
    });
  }

  void reached(Place place, Source.Original original) {
    copies.get(place)[original.number()]++;
  }

  /** It must reach the service in its key's order, wherever it has waited. A redriven record need not. */
  boolean keepsItsTurn(Source.Original original) {
    return expectedWithService(original.fate()) == DELIVERED && !expected(original).isEmpty();
  }

  /** Returns the record whose copy was at that place of a retry topic at that time, or null. */
  Source.Original copiedTo(Checkpoints.Location location, long time) {
    var copy = retryCopies.get(location);
    return copy != null && copy.writtenAt() <= time ? copy.original() : null;
  }

  void account(int cleanRecords) {
    for (int number = 0; number < source.size(); number++) {
      var original = source.get(number);
      var expected = expected(original);
      if (expected.isEmpty()) {
        // It leaves no trace, so a commit may pass it at any time.
        endedAt[number] = 0;
      }
      for (var place : FINAL) {
        int found = copies.get(place)[number];
        if (found == 0 && expected.contains(place)) {
          report.violated(Report.Violation.LOST, describe(original, "is not at " + place));
        } else if (found > 0 && !expected.contains(place)) {
          var violation = DELIVERED.contains(place) ? Report.Violation.ALTERED : Report.Violation.GOOD_PARKED;
          report.violated(violation, describe(original, "is at " + place));
        } else if (found > 1 && number < cleanRecords) {
          report.violated(Report.Violation.CLEAN_DUPLICATE, describe(original, found + " times at " + place));
        }
      }
    }
    copies.forEach((place, counts) -> {
      String name = place.name().toLowerCase();
      report.count("records at " + name, Arrays.stream(counts).filter(count -> count > 0).count());
      if (FINAL.contains(place)) {
        report.count("duplicates at " + name, Arrays.stream(counts).map(count -> Math.max(count - 1, 0)).sum());
      }
    });
  }

  String describe(Source.Original original, String what) {
    return group + ": " + original + " " + what;
  }

  private Source.Original originalOf(Copy copy) {
    var partition = source.partition(Integer.parseInt(copy.evidence("kafka_dlt-original-partition")));
    return partition.get(Long.parseLong(copy.evidence("kafka_dlt-original-offset")));
  }

  private void take(Place place, Source.Original original, Copy copy, Overflow overflow) {
    if (!copy.fingerprint(overflow).equals(original.fingerprint())) {
      report.violated(Report.Violation.ALTERED, describe(original, "differs at " + place));
    }
    // A redriven record is a good one.
    if (place == Place.DLT && copy.evidence("x-redrive") != null) {
      report.violated(Report.Violation.GOOD_PARKED, describe(original, "was parked after its redrive"));
    }
    settle(place, original, copy.stored().timestamp());
  }

  private void settle(Place place, Source.Original original, long at) {
    reached(place, original);
    long[] times = place == Place.RETRY ? copiedAt : endedAt;
    times[original.number()] = Math.min(times[original.number()], at);
  }

  private static JsonNode parse(byte[] json) {
    try {
      return JSON.readTree(json);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
