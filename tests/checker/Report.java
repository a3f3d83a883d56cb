import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;

/** What the checker finds. */
final class Report {
  enum Violation {
    LOST("lost"),
    ALTERED("altered"),
    GOOD_PARKED("good records parked"),
    ORDER_WITH_RETRY_TOPICS("key order broken, with retry topics"),
    ORDER_IN_PLACE("key order broken, with none"),
    EARLY_COMMIT("commits past an unsettled record"),
    NOT_IN_CHECKPOINT("waiting records missing from a checkpoint"),
    BROKEN_CHAIN("commits that point to a broken chain"),
    STRAY_COMMIT("commits on another topic than the source"),
    FALLING_COMMIT("commits that fell"),
    CLEAN_DUPLICATE("duplicates in the clean part");

    final String title;

    Violation(String title) {
      this.title = title;
    }
  }

  private static final int EXAMPLES = 8;
  private final ObjectNode root = new ObjectMapper().createObjectNode();

  Report() {
    for (var violation : Violation.values()) {
      found(violation).put("count", 0).putArray("examples");
    }
  }

  void violated(Violation violation, String example) {
    var found = found(violation);
    found.put("count", found.get("count").asInt() + 1);
    if (found.get("examples").size() < EXAMPLES) {
      found.withArrayProperty("examples").add(example);
    }
  }

  void count(String what, long more) {
    var counts = root.withObjectProperty("counts");
    counts.put(what, counts.path(what).asLong() + more);
  }

  String json() {
    return root.toString();
  }

  private ObjectNode found(Violation violation) {
    return root.withObjectProperty("violations").withObjectProperty(violation.title);
  }
}
