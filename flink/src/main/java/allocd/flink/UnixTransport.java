package allocd.flink;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.io.IOException;
import java.io.OutputStream;
import java.net.SocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.util.Arrays;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * HTTP over a Unix socket, for which the JDK has no client. It speaks version 1.0, where an answer
 * is never chunked and ends with the connection.
 */
final class UnixTransport implements Transport {
    private static final Pattern STATUS_LINE = Pattern.compile("HTTP/1\\.[01] (\\d{3})[ \r]");

    private final SocketAddress socket;

    UnixTransport(String path) throws IOException {
        try {
            // By reflection, so that the jar still loads on Java 11.
            Class<?> unix = Class.forName("java.net.UnixDomainSocketAddress");
            socket = (SocketAddress) unix.getMethod("of", String.class).invoke(null, path);
        } catch (ReflectiveOperationException e) {
            throw new IOException("the socket " + path + " needs Java 16 or later; use host:port", e);
        }
    }

    /** The deadline arrives as an interrupt, which closes the channel. */
    @Override
    public Reply send(String method, String target, Map<String, String> headers, byte[] body, int timeoutMillis)
            throws IOException {
        StringBuilder head = new StringBuilder(method + " " + target + " HTTP/1.0\r\nHost: localhost\r\n");
        headers.forEach((name, value) -> head.append(name).append(": ").append(value).append("\r\n"));
        head.append("Content-Length: ").append(body.length).append("\r\n\r\n");
        byte[] request = Arrays.copyOf(head.toString().getBytes(ISO_8859_1), head.length() + body.length);
        System.arraycopy(body, 0, request, head.length(), body.length);
        try (SocketChannel channel = SocketChannel.open(socket)) {
            OutputStream out = Channels.newOutputStream(channel);
            out.write(request); // in one piece: a refusal closes the socket before a second write
            return parse(Transport.readAnswer(Channels.newInputStream(channel)));
        }
    }

    static Reply parse(byte[] answer) throws IOException {
        String text = new String(answer, ISO_8859_1);
        Matcher status = STATUS_LINE.matcher(text);
        int headEnd = text.indexOf("\r\n\r\n");
        if (!status.lookingAt() || headEnd < 0) {
            throw new IOException("the answer is not HTTP");
        }
        return new Reply(Integer.parseInt(status.group(1)), Arrays.copyOfRange(answer, headEnd + 4, answer.length));
    }
}
