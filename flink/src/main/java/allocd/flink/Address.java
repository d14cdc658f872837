package allocd.flink;

import java.net.URI;
import java.net.URISyntaxException;
import org.apache.flink.configuration.IllegalConfigurationException;

/** Where the daemon listens: a Unix socket or a URL. */
final class Address {
    static final String DEFAULT = "127.0.0.1:7420";

    /** The socket's path, or null if the address is a URL. */
    final String socket;

    /** The URL without a final slash, or null if the address is a socket. */
    final String url;

    private Address(String socket, String url) {
        this.socket = socket;
        this.url = url;
    }

    static Address parse(String text) {
        String address = text.strip();
        if (address.startsWith("/") || address.startsWith("unix:/")) {
            String path = address.replaceFirst("^unix:(//)?", "");
            if (path.startsWith("/") && path.indexOf('\0') < 0) {
                return new Address(path, null);
            }
            throw invalid(text);
        }
        boolean bare = !address.contains("://");
        URI uri;
        try {
            uri = new URI(bare ? "http://" + address.replaceFirst("^:", "127.0.0.1:") : address);
        } catch (URISyntaxException e) {
            throw invalid(text);
        }
        boolean http = "http".equals(uri.getScheme()) || "https".equals(uri.getScheme());
        boolean extras = uri.getUserInfo() != null || uri.getQuery() != null || uri.getFragment() != null;
        if (!http || extras || uri.getHost() == null || uri.getPort() > 65535) {
            throw invalid(text);
        }
        String port = uri.getPort() >= 0 ? ":" + uri.getPort() : bare ? ":7420" : "";
        String path = uri.getRawPath().replaceFirst("/+$", "");
        return new Address(null, uri.getScheme() + "://" + uri.getHost() + port + path);
    }

    private static IllegalConfigurationException invalid(String text) {
        return new IllegalConfigurationException(
                "allocd's address \"%s\" (%s or ALLOCD_ADDR): want host:port, http(s)://host:port or unix:///path",
                text, AllocdOptions.ADDRESS.key());
    }

    @Override
    public String toString() {
        return socket == null ? url : "unix://" + socket;
    }
}
