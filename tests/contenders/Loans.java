import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.io.UncheckedIOException;
import java.net.HttpURLConnection;
import java.net.URL;
import java.util.List;
import java.util.concurrent.atomic.LongAdder;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.json.JsonMapper;

/** The work for one record: the same as that of the plugin bench-loans. */
final class Loans {
  record Loan(long id, String member, long copies, List<String> tags, String note) {}

  static final class Rejected extends RuntimeException {
    private static final long serialVersionUID = 1;

    Rejected(String reason) {
      super(reason);
    }
  }

  private static final ObjectReader READER = new JsonMapper().readerFor(Loan.class);

  private final String url;
  private final LongAdder processed = new LongAdder();

  /** With no URL, it calls no service. */
  Loans(String url) {
    this.url = url;
  }

  void process(byte[] value) {
    Loan loan = READER.readValue(value);
    if (loan.id() < 0 || !loan.member().startsWith("M-") || loan.tags().isEmpty() || loan.note().isEmpty()) {
      throw new Rejected("a field is not valid");
    }
    if (loan.copies() < 1) {
      throw new Rejected("a loan needs a copy");
    }
    if (url != null) {
      post(value);
    }
    processed.increment();
  }

  long processed() {
    return processed.sum();
  }

  private void post(byte[] value) {
    try {
      HttpURLConnection connection = (HttpURLConnection) new URL(url).openConnection();
      connection.setDoOutput(true);
      try (OutputStream body = connection.getOutputStream()) {
        body.write(value);
      }
      try (InputStream answer = connection.getInputStream()) {
        answer.readAllBytes();
      }
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }
}
