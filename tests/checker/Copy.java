import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.util.List;
import java.util.UUID;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.header.Header;

/** A record anywhere in Kafka, with nixie's block told from its own headers. */
record Copy(ConsumerRecord<byte[], byte[]> stored, List<Header> own, List<Header> block) {
  static Copy of(ConsumerRecord<byte[], byte[]> stored) {
    var headers = List.of(stored.headers().toArray());
    int start = headers.stream().map(Header::key).toList().lastIndexOf("x-nixie");
    start = start < 0 ? headers.size() : start;
    return new Copy(stored, headers.subList(0, start), headers.subList(start, headers.size()));
  }

  /** Null if the block lacks it. */
  String evidence(String name) {
    var found = block.stream().filter(header -> header.key().equals(name)).findAny();
    return found.map(header -> new String(header.value(), UTF_8)).orElse(null);
  }

  /** The number, the fate and the filler. */
  String[] words() {
    return new String(stored.value(), ISO_8859_1).split(" ", 3);
  }

  /** Of the key, the headers and the value, with null distinct from empty. */
  UUID fingerprint(Overflow overflow) {
    var bytes = new ByteArrayOutputStream();
    if (evidence("x-overflow-head-sha256") == null) {
      put(bytes, stored.key());
      for (var header : own) {
        put(bytes, header.key().getBytes(UTF_8));
        put(bytes, header.value());
      }
    } else {
      bytes.writeBytes(overflow.bytes(evidence("x-overflow-head-sha256")));
    }
    String spilled = evidence("x-overflow-sha256");
    put(bytes, spilled == null ? stored.value() : overflow.bytes(spilled));
    return UUID.nameUUIDFromBytes(bytes.toByteArray());
  }

  /** After its length as a zigzag varint, as in an overflow's head. */
  private static void put(ByteArrayOutputStream bytes, byte[] field) {
    int length = field == null ? 1 : field.length * 2;
    for (; length >= 0x80; length >>>= 7) {
      bytes.write(length | 0x80);
    }
    bytes.write(length);
    bytes.writeBytes(field == null ? new byte[0] : field);
  }
}
