import java.util.List;
import java.util.Map;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerExtensionsValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;

/** Takes any token, and prints it and its extensions for the test to judge. */
public class TokenPrinter implements AuthenticateCallbackHandler {
    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        for (Callback callback : callbacks) {
            if (callback instanceof OAuthBearerValidatorCallback validator) {
                System.out.println("token: " + validator.tokenValue());
                long now = System.currentTimeMillis();
                validator.token(new BasicOAuthBearerToken(validator.tokenValue(), Set.of(), now + 900_000, "any", now));
            } else if (callback instanceof OAuthBearerExtensionsValidatorCallback validator) {
                validator.inputExtensions().map().forEach((name, value) -> System.out.println(name + ": " + value));
            } else {
                throw new UnsupportedCallbackException(callback);
            }
        }
    }

    @Override
    public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> entries) {}

    @Override
    public void close() {}
}
