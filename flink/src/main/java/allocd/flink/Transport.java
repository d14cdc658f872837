package allocd.flink;

import java.io.IOException;
import java.io.InputStream;
import java.util.Map;

/** Carries one HTTP exchange. {@link Daemon} puts a deadline around it. */
interface Transport {
    Reply send(String method, String target, Map<String, String> headers, byte[] body, int timeoutMillis)
            throws IOException;

    /** A lease is about a kilobyte, so a long answer is from something else on that port. */
    static byte[] readAnswer(InputStream in) throws IOException {
        int limit = 1 << 20;
        byte[] answer = in.readNBytes(limit + 1);
        if (answer.length > limit) {
            throw new IOException("the answer is larger than 1 MiB");
        }
        return answer;
    }

    /** An HTTP response. */
    final class Reply {
        final int status;
        final byte[] body;

        Reply(int status, byte[] body) {
            this.status = status;
            this.body = body;
        }
    }
}
