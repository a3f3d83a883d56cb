import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Base64;
import java.util.List;

/** What a commit says besides its offset. The chain is null if it points to no checkpoint. */
record Metadata(List<Range> settled, Checkpoints.Chain chain, long waiting) {
  record Range(long start, long end) {}

  /** It is `nixie2:OFFSET:INBOX:FIRST-LAST:WAITING:RUNS` or `nixie1:OFFSET:RUNS`. Anything else says nothing. */
  static Metadata parse(long offset, String text) {
    var fields = text.split(":", -1);
    if (text.startsWith("nixie1:" + offset + ":")) {
      return new Metadata(ranges(offset, fields[2]), null, 0);
    }
    if (!text.startsWith("nixie2:" + offset + ":")) {
      return new Metadata(List.of(), null, 0);
    }
    long[] ends = numbers(fields[3], "-");
    var chain = ends.length == 0 ? null : new Checkpoints.Chain(ends[0], ends[1]);
    return new Metadata(ranges(offset, fields[5]), chain, Arrays.stream(numbers(fields[4], ",")).sum());
  }

  private static long[] numbers(String text, String separator) {
    return Arrays.stream(text.split(separator)).filter(it -> !it.isEmpty()).mapToLong(Long::parseLong).toArray();
  }

  private static List<Range> ranges(long offset, String encoded) {
    var runs = ByteBuffer.wrap(Base64.getUrlDecoder().decode(encoded));
    var ranges = new ArrayList<Range>();
    for (long end = offset; runs.hasRemaining(); ) {
      long start = end + Varint.unsigned(runs);
      end = start + Varint.unsigned(runs);
      ranges.add(new Range(start, end));
    }
    return ranges;
  }
}
