import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.util.ArrayDeque;
import java.util.Collection;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** A group's checkpoint topic, and the waiting records that each chain on it names. */
final class Checkpoints {
  record Chain(long first, long last) {}

  /** Tier 0 is the checkpoint topic itself, where a redriven record lies. */
  record Location(long tier, long partition, long offset) {}

  record Entry(Location copy, boolean isFollower) {}

  private record Stored(String address, long writtenAt, long parent, ByteBuffer body) {}

  private record Position(long offset, long rank) {}

  private record Index(Chain chain, Map<Position, Entry> entries) {}

  private static final long NO_PARENT = -1;
  private static final long REMOVED = 0;
  private static final long FOLLOWER = 1;
  private static final long STATE = 3;
  private static final int HASH_BYTES = 12;
  private static final int PROGRESS_NUMBERS = 9;

  private final Map<Long, Stored> byOffset = new HashMap<>();
  private final Set<Long> used = new HashSet<>();
  /** The next commit's chain mostly extends its partition's last one, which saves reading that again. */
  private final Map<String, Index> latest = new HashMap<>();

  Checkpoints(Topics topics, String group) {
    topics.read(group + ".checkpoints", stored -> {
      var headers = stored.headers().toArray();
      if (headers.length == 1 && headers[0].key().equals("x-nixie-checkpoint")) {
        // The link has the epoch, the sequence, the chain's first offset, the parent and two flags.
        var value = ByteBuffer.wrap(stored.value());
        skip(value, 3);
        long parent = Varint.zigzag(value);
        skip(value, 2);
        byOffset.put(stored.offset(), new Stored(new String(stored.key(), UTF_8), stored.timestamp(), parent, value));
      }
    });
  }

  /** Returns null unless Kafka had the whole chain at that time, and all of it is about that `TOPIC:PARTITION`. */
  Collection<Entry> entries(String address, Chain chain, long time) {
    if (chain == null) {
      return List.of();
    }
    var known = latest.remove(address);
    var bodies = new ArrayDeque<ByteBuffer>();
    Map<Position, Entry> entries = new HashMap<>();
    for (long offset = chain.last(); offset != NO_PARENT; offset = byOffset.get(offset).parent()) {
      if (known != null && known.chain().equals(new Chain(chain.first(), offset))) {
        entries = known.entries();
        break;
      }
      var stored = byOffset.get(offset);
      if (stored == null || !stored.address().equals(address) || stored.writtenAt() > time) {
        return null;
      }
      if (stored.parent() >= offset || (stored.parent() == NO_PARENT) != (offset == chain.first())) {
        return null;
      }
      used.add(offset);
      bodies.push(stored.body().duplicate());
    }
    for (var body : bodies) {
      apply(body, entries);
    }
    latest.put(address, new Index(chain, entries));
    return entries.values();
  }

  /** Counts those that were in none of the chains so far. A kill between a checkpoint and its commit leaves one. */
  long unused() {
    return byOffset.size() - used.size();
  }

  private static void apply(ByteBuffer body, Map<Position, Entry> entries) {
    while (body.hasRemaining()) {
      long kind = Varint.zigzag(body);
      // The partition's state comes after all the changes.
      if (kind == STATE) {
        return;
      }
      long offset = Varint.zigzag(body);
      boolean isOfSource = Varint.zigzag(body) != 0;
      var position = new Position(offset, isOfSource ? Long.MAX_VALUE : Varint.zigzag(body));
      if (kind == REMOVED) {
        entries.remove(position);
        continue;
      }
      body.position(body.position() + HASH_BYTES);
      var copy = new Location(Varint.zigzag(body), Varint.zigzag(body), Varint.zigzag(body));
      // Two times follow, and then the progress of a record that has failed.
      skip(body, kind == FOLLOWER ? 2 : 2 + PROGRESS_NUMBERS);
      entries.put(position, new Entry(copy, kind == FOLLOWER));
    }
  }

  private static void skip(ByteBuffer bytes, int numbers) {
    for (int skipped = 0; skipped < numbers; skipped++) {
      Varint.zigzag(bytes);
    }
  }
}
