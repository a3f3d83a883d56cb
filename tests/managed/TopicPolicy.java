import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Refuses what managed clusters refuse, for the topics whose names begin with "policy-". */
public class TopicPolicy implements CreateTopicPolicy {
    private static final long MAX_RETENTION_MS = 30 * 86_400_000L;

    @Override
    public void validate(RequestMetadata request) {
        if (!request.topic().startsWith("policy-")) {
            return;
        }
        Map<String, String> configs = request.configs();
        if (configs.containsKey("segment.ms")) {
            throw new PolicyViolationException("segment.ms may not be set");
        }
        if (Long.parseLong(configs.getOrDefault("max.message.bytes", "0")) > 1_048_588) {
            throw new PolicyViolationException("max.message.bytes is at most 1 MiB");
        }
        long retention = Long.parseLong(configs.getOrDefault("retention.ms", "0"));
        if (retention < 0 || retention > MAX_RETENTION_MS) {
            throw new PolicyViolationException("retention.ms is at most 30 days");
        }
    }

    @Override
    public void configure(Map<String, ?> configs) {}

    @Override
    public void close() {}
}
