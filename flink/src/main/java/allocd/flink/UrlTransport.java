package allocd.flink;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.HttpURLConnection;
import java.net.Proxy;
import java.net.URI;
import java.util.Map;
import javax.net.ssl.HttpsURLConnection;
import javax.net.ssl.SSLSocketFactory;

/** HTTP and HTTPS. Before Java 21 the newer HttpClient cannot be closed, and would leak a thread. */
final class UrlTransport implements Transport {
    private final String base;
    private final SSLSocketFactory tls; // null for the JVM's own authorities

    UrlTransport(String base, SSLSocketFactory tls) {
        this.base = base;
        this.tls = tls;
    }

    @Override
    public Reply send(String method, String target, Map<String, String> headers, byte[] body, int timeoutMillis)
            throws IOException {
        // The daemon is on this node: neither a proxy nor a redirect should ever see the token.
        HttpURLConnection http = (HttpURLConnection) URI.create(base + target).toURL().openConnection(Proxy.NO_PROXY);
        http.setInstanceFollowRedirects(false);
        if (tls != null && http instanceof HttpsURLConnection) {
            ((HttpsURLConnection) http).setSSLSocketFactory(tls);
        }
        http.setConnectTimeout(timeoutMillis);
        http.setReadTimeout(timeoutMillis);
        http.setRequestMethod(method);
        headers.forEach(http::setRequestProperty);
        try {
            if (body.length > 0) {
                http.setDoOutput(true);
                try (OutputStream out = http.getOutputStream()) {
                    out.write(body);
                }
            }
            int status = http.getResponseCode();
            InputStream answer = status < 400 ? http.getInputStream() : http.getErrorStream();
            return new Reply(status, answer == null ? new byte[0] : Transport.readAnswer(answer));
        } finally {
            http.disconnect();
        }
    }
}
