import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.NavigableMap;
import java.util.Objects;
import java.util.TreeMap;
import java.util.UUID;

/** The records that were produced. */
final class Source {
  record Original(int number, String fate, String key, int partition, long offset, UUID fingerprint) {
    @Override
    public String toString() {
      return "%d (%s, %s, at %d:%d)".formatted(number, fate, key, partition, offset);
    }
  }

  private final Original[] byNumber;
  private final Map<Integer, NavigableMap<Long, Original>> byPlace = new HashMap<>();
  /** A key's records are in the order of their offsets. */
  final Map<String, List<Original>> byKey = new HashMap<>();

  Source(Topics topics, int count) {
    byNumber = new Original[count];
    topics.read("chaos", stored -> {
      var copy = Copy.of(stored);
      // Those with a block were redriven.
      if (copy.block().isEmpty()) {
        add(copy);
      }
    });
    if (Arrays.stream(byNumber).anyMatch(Objects::isNull)) {
      throw new IllegalStateException("Kafka has lost a source record, so the run says nothing");
    }
  }

  private void add(Copy copy) {
    var stored = copy.stored();
    var words = copy.words();
    String key = stored.key() == null ? null : new String(stored.key(), UTF_8).intern();
    var original = new Original(
        Integer.parseInt(words[0]), words[1].intern(), key, stored.partition(), stored.offset(), copy.fingerprint(null));
    if (byNumber[original.number] != null) {
      throw new IllegalStateException("Kafka has repeated a source record, so the run says nothing");
    }
    byNumber[original.number] = original;
    partition(stored.partition()).put(stored.offset(), original);
    if (key != null) {
      byKey.computeIfAbsent(key, it -> new ArrayList<>()).add(original);
    }
  }

  int size() {
    return byNumber.length;
  }

  Original get(int number) {
    return byNumber[number];
  }

  NavigableMap<Long, Original> partition(int partition) {
    return byPlace.computeIfAbsent(partition, it -> new TreeMap<>());
  }
}
