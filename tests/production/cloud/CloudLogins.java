import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.net.URI;
import java.net.URLDecoder;
import java.net.URLEncoder;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.security.Provider;
import java.security.Security;
import java.time.Instant;
import java.time.format.DateTimeFormatter;
import java.util.Base64;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import java.util.TreeMap;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.CallbackHandler;
import javax.security.auth.login.AppConfigurationEntry;
import javax.security.sasl.SaslException;
import javax.security.sasl.SaslServer;
import javax.security.sasl.SaslServerFactory;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;

/**
 * Has a broker check logins as the managed Kafkas do.
 *
 * <p>An AWS signature is computed anew. The secret of each key is `hush-KEY`, and a session token is `NAME:EXPIRY:hush`.
 * A JWT must have `granted` at the start of its third part, where Google's has its access token.
 */
public class CloudLogins implements AuthenticateCallbackHandler {
  static final ObjectMapper JSON = new ObjectMapper();
  static final String IAM = "AWS_MSK_IAM";
  static final String REGION = "eu-west-1";

  static {
    Security.addProvider(new IamProvider());
  }

  @Override
  public void configure(Map<String, ?> configs, String mechanism, List<AppConfigurationEntry> entries) {}

  @Override
  public void close() {}

  @Override
  public void handle(Callback[] callbacks) {
    for (Callback callback : callbacks) {
      if (callback instanceof OAuthBearerValidatorCallback validation) {
        try {
          String value = validation.tokenValue();
          validation.token(value.contains(".") ? jwt(value) : signedUrl(value));
        } catch (GeneralSecurityException | IOException | RuntimeException error) {
          validation.error("invalid_token", null, null);
        }
      }
    }
  }

  static String decoded(String part) {
    return new String(Base64.getUrlDecoder().decode(part), UTF_8);
  }

  static void require(boolean condition) throws GeneralSecurityException {
    if (!condition) {
      throw new GeneralSecurityException("the login is refused");
    }
  }

  static OAuthBearerToken token(String principal, long expiry) throws GeneralSecurityException {
    require(expiry > Instant.now().getEpochSecond());
    return new BasicOAuthBearerToken("valid", Set.of(), expiry * 1000, principal, null);
  }

  static OAuthBearerToken jwt(String value) throws GeneralSecurityException, IOException {
    String[] parts = value.split("\\.");
    require(decoded(parts[2]).startsWith("granted"));
    JsonNode claims = JSON.readTree(decoded(parts[1]));
    return token(claims.get("sub").asText(), claims.get("exp").asLong());
  }

  static OAuthBearerToken signedUrl(String value) throws GeneralSecurityException {
    URI url = URI.create(decoded(value));
    require(url.getHost().equals("kafka." + REGION + ".amazonaws.com"));
    Map<String, String> query = new TreeMap<>();
    for (String pair : url.getRawQuery().split("&")) {
      query.put(pair.split("=")[0], URLDecoder.decode(pair.split("=")[1], UTF_8));
    }
    require(query.remove("User-Agent") != null);
    return signed(url.getHost(), query);
  }

  static OAuthBearerToken signed(String host, Map<String, String> query) throws GeneralSecurityException {
    String signature = query.remove("X-Amz-Signature");
    String time = query.get("X-Amz-Date");
    String key = query.get("X-Amz-Credential").split("/")[0];
    String scope = time.substring(0, 8) + "/" + REGION + "/kafka-cluster/aws4_request";
    StringJoiner pairs = new StringJoiner("&");
    query.forEach((name, text) -> pairs.add(name + "=" + URLEncoder.encode(text, UTF_8)));
    String request = String.join("\n", "GET", "/", pairs.toString(), "host:" + host, "", "host", hash(""));
    byte[] secret = ("AWS4hush-" + key).getBytes(UTF_8);
    for (String part : scope.split("/")) {
      secret = hmac(secret, part);
    }
    byte[] expected = hmac(secret, String.join("\n", "AWS4-HMAC-SHA256", time, scope, hash(request)));
    require(HexFormat.of().formatHex(expected).equals(signature) && query.get("Action").equals("kafka-cluster:Connect"));

    Instant signedAt = DateTimeFormatter.ofPattern("yyyyMMdd'T'HHmmssX").parse(time, Instant::from);
    long expiry = signedAt.getEpochSecond() + Long.parseLong(query.get("X-Amz-Expires"));
    String[] session = query.getOrDefault("X-Amz-Security-Token", key + ":" + expiry).split(":");
    return token(session[0], Math.min(expiry, Long.parseLong(session[1])));
  }

  static String hash(String text) throws GeneralSecurityException {
    return HexFormat.of().formatHex(MessageDigest.getInstance("SHA-256").digest(text.getBytes(UTF_8)));
  }

  static byte[] hmac(byte[] key, String text) throws GeneralSecurityException {
    Mac mac = Mac.getInstance("HmacSHA256");
    mac.init(new SecretKeySpec(key, "HmacSHA256"));
    return mac.doFinal(text.getBytes(UTF_8));
  }

  static final class IamProvider extends Provider {
    private static final long serialVersionUID = 1;

    IamProvider() {
      super(IAM, "1", "MSK's own mechanism, which only AWS's Java client speaks");
      put("SaslServerFactory." + IAM, IamServer.class.getName());
    }
  }

  public static class IamServer implements SaslServer, SaslServerFactory {
    String principal;

    @Override
    public byte[] evaluateResponse(byte[] response) throws SaslException {
      try {
        JsonNode said = JSON.readTree(response);
        Map<String, String> query = new TreeMap<>(Map.of("Action", said.get("action").asText()));
        for (String name : List.of("Algorithm", "Credential", "Date", "Expires", "SignedHeaders", "Signature")) {
          query.put("X-Amz-" + name, said.get("x-amz-" + name.toLowerCase()).asText());
        }
        principal = signed(said.get("host").asText(), query).principalName();
        return JSON.writeValueAsBytes(Map.of("version", said.get("version"), "request-id", "1"));
      } catch (GeneralSecurityException | IOException error) {
        throw new SaslException("the login is refused", error);
      }
    }

    @Override
    public SaslServer createSaslServer(
        String mechanism, String protocol, String server, Map<String, ?> properties, CallbackHandler handler) {
      return new IamServer();
    }

    @Override
    public String[] getMechanismNames(Map<String, ?> properties) {
      return new String[] {IAM};
    }

    @Override
    public String getMechanismName() {
      return IAM;
    }

    @Override
    public boolean isComplete() {
      return principal != null;
    }

    @Override
    public String getAuthorizationID() {
      return principal;
    }

    @Override
    public byte[] unwrap(byte[] incoming, int offset, int length) {
      throw new IllegalStateException("it protects no data");
    }

    @Override
    public byte[] wrap(byte[] outgoing, int offset, int length) {
      throw new IllegalStateException("it protects no data");
    }

    @Override
    public Object getNegotiatedProperty(String name) {
      return null;
    }

    @Override
    public void dispose() {}
  }
}
