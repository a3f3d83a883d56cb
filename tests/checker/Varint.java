import java.nio.ByteBuffer;

/** Kafka's own reader of these is in another package from one version to the next. */
final class Varint {
  private Varint() {}

  static long unsigned(ByteBuffer bytes) {
    byte lowest = bytes.get();
    return lowest >= 0 ? lowest : (lowest & 0x7f) | unsigned(bytes) << 7;
  }

  static long zigzag(ByteBuffer bytes) {
    long encoded = unsigned(bytes);
    return (encoded >>> 1) ^ -(encoded & 1);
  }
}
