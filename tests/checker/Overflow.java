import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HashMap;
import java.util.Map;

/** What the overflow topic holds, put together. */
final class Overflow {
  private final Map<String, byte[]> byHash = new HashMap<>();

  Overflow(Topics topics) {
    topics.read("chaos.DLT.overflow", chunk -> {
      // version=1,start=S,length=L
      var fields = new String(chunk.headers().lastHeader("x-nixie-chunk").value(), UTF_8).split("[,=]");
      var whole = byHash.computeIfAbsent(new String(chunk.key(), UTF_8), hash -> new byte[Integer.parseInt(fields[5])]);
      System.arraycopy(chunk.value(), 0, whole, Integer.parseInt(fields[3]), chunk.value().length);
    });
  }

  byte[] bytes(String hash) {
    return byHash.getOrDefault(hash, new byte[0]);
  }
}
