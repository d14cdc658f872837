package allocd.flink;

import java.io.IOException;
import java.net.SocketTimeoutException;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import javax.net.ssl.SSLHandshakeException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.MissingNode;

/** The part of allocd's REST API that a lease holder needs. Each method makes one attempt. */
final class Daemon {
    private static final ObjectMapper JSON = new ObjectMapper();

    private final Address address;
    private final Transport transport;
    private final Map<String, String> headers = new HashMap<>(Map.of("Content-Type", "application/json"));

    Daemon(Address address, Transport transport, String token) {
        this.address = address;
        this.transport = transport;
        if (token != null) {
            headers.put("Authorization", "Bearer " + token);
        }
    }

    Grant ask(LeaseRequest request, String holder, Deadline deadline) throws IOException, InterruptedException {
        Transport.Reply reply = call("POST", "/v1/leases", request.body(holder), deadline);
        Grant grant = new Grant(parse(reply), reply.status == 201);
        if (!grant.isComplete()) {
            throw new Failure("the answer from " + address + " is not a lease; is that allocd's address?", 0, false);
        }
        return grant;
    }

    /** Renews the lease, and returns the milliseconds until it should be renewed again. */
    long heartbeat(Grant grant, Deadline deadline) throws IOException, InterruptedException {
        String target = "/v1/leases/" + grant.id + "/heartbeat?epoch=" + grant.epoch;
        return Math.max(10, parse(call("POST", target, Map.of(), deadline)).path("heartbeat_ms").asLong(1000));
    }

    /** Ends the lease. The daemon removes the directory once nobody holds its lock. */
    void release(Grant grant, Deadline deadline) throws IOException, InterruptedException {
        try {
            call("DELETE", "/v1/leases/" + grant.id + "?epoch=" + grant.epoch, null, deadline);
        } catch (Failure e) {
            if (!e.leaseIsGone()) {
                throw e;
            }
        }
    }

    private Transport.Reply call(String method, String target, Object body, Deadline deadline)
            throws IOException, InterruptedException {
        byte[] bytes = body == null ? new byte[0] : JSON.writeValueAsBytes(body);
        int millis = Math.max(1, deadline.millisLeft());
        // A thread of its own, as socket timeouts cover neither a name look-up nor a dripping answer,
        // and would keep a cancelled task waiting.
        FutureTask<Transport.Reply> exchange =
                new FutureTask<>(() -> transport.send(method, target, headers, bytes, millis));
        Threads.start("allocd request", exchange);
        Transport.Reply reply;
        try {
            reply = exchange.get(millis, TimeUnit.MILLISECONDS);
        } catch (TimeoutException e) {
            throw new Late(address);
        } catch (ExecutionException e) {
            Throwable cause = e.getCause();
            if (cause instanceof SocketTimeoutException) {
                throw new Late(address);
            }
            boolean untrusted = cause instanceof SSLHandshakeException;
            String hint = untrusted ? "; check " + AllocdOptions.CA_FILE.key() : "";
            throw new Failure("cannot reach allocd at " + address + " (" + cause + ")" + hint, 0, !untrusted);
        } finally {
            exchange.cancel(true);
        }
        if (reply.status / 100 != 2) {
            throw refusal(reply);
        }
        return reply;
    }

    private Failure refusal(Transport.Reply reply) {
        String detail = parse(reply).path("detail").asText("is that allocd's address?");
        String hint = reply.status == 401 ? "; check " + AllocdOptions.TOKEN.key() + " or its token-file" : "";
        return new Failure(
                "allocd at " + address + " answered " + reply.status + ": " + detail + hint,
                reply.status,
                reply.status >= 500 || reply.status == 408);
    }

    private static JsonNode parse(Transport.Reply reply) {
        try {
            return JSON.readTree(reply.body);
        } catch (IOException e) {
            return MissingNode.getInstance(); // callers report the fields that they miss
        }
    }

    /** A call that did not succeed. */
    static class Failure extends IOException {
        private static final long serialVersionUID = 1L;

        private final int status; // 0 without an HTTP error
        final boolean mayPass;

        Failure(String message, int status, boolean mayPass) {
            super(message);
            this.status = status;
            this.mayPass = mayPass;
        }

        boolean leaseIsGone() {
            return status == 404 || status == 409;
        }
    }

    /** A call that its deadline cut short. */
    static final class Late extends Failure {
        private static final long serialVersionUID = 1L;

        Late(Address address) {
            super("allocd at " + address + " did not answer within " + AllocdOptions.TIMEOUT.key(), 0, true);
        }
    }
}
