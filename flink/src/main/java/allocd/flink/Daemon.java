package allocd.flink;

import java.io.IOException;
import java.net.SocketTimeoutException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import javax.net.ssl.SSLHandshakeException;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.node.MissingNode;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The part of allocd's REST API that a lease holder needs. */
final class Daemon {
    private static final Logger LOG = LoggerFactory.getLogger(Daemon.class);
    private static final ObjectMapper JSON = new ObjectMapper();

    /** How long a lease that no task uses waits for an absent daemon. After that, its timers end the lease. */
    private static final Duration LINGER = Duration.ofMinutes(15);

    final Address address;
    private final Connection connection;

    Daemon(Connection connection) {
        this.address = connection.address;
        this.connection = connection;
    }

    /** A request cannot be taken back. If the caller stops waiting, the lease is released when it comes. */
    Grant ask(LeaseRequest request, String holder, Deadline deadline) throws IOException, InterruptedException {
        Future<Transport.Reply> exchange = send("POST", "/v1/leases", request.body(holder), Deadline.in(LINGER));
        try {
            return grant(await(exchange, deadline));
        } catch (Late | InterruptedException e) {
            Threads.start("allocd late grant", () -> withdraw(exchange));
            throw e;
        }
    }

    private Grant grant(Transport.Reply reply) throws Failure {
        Grant grant = new Grant(parse(reply), reply.status == 201);
        if (!grant.isComplete()) {
            throw new Failure("the answer from " + address + " is not a lease; is that allocd's address?", 0, false);
        }
        return grant;
    }

    private void withdraw(Future<Transport.Reply> exchange) {
        try {
            releaseEventually(grant(await(exchange, Deadline.in(LINGER))));
        } catch (IOException | InterruptedException e) {
            LOG.debug("A request that was given up got no lease: {}", e.getMessage());
        } finally {
            exchange.cancel(true);
        }
    }

    /** Renews the lease, and returns it with current advice. */
    JsonNode heartbeat(Grant grant, Map<String, Object> report, Deadline deadline)
            throws IOException, InterruptedException {
        return parse(call("POST", "/v1/leases/" + grant.id + "/heartbeat?epoch=" + grant.epoch, report, deadline));
    }

    /** Ends the lease after a last report, whose size and load plan the retry. */
    void release(Grant grant, Map<String, Object> report, Deadline deadline) throws IOException, InterruptedException {
        try {
            heartbeat(grant, report, deadline);
        } catch (Failure e) {
            if (!e.leaseIsGone()) {
                throw e;
            }
        }
        release(grant, deadline);
    }

    /** Ends the lease. The daemon removes the directory once nobody holds its lock. */
    void release(Grant grant, Deadline deadline) throws IOException, InterruptedException {
        // A later epoch is an eviction's, or that of a retry which is about to release it too. Neither needs the
        // files, and the daemon would move an evicted lease while the retry waits.
        for (String authority : List.of("epoch=" + grant.epoch, "force=true")) {
            try {
                call("DELETE", "/v1/leases/" + grant.id + "?" + authority, null, deadline);
                return;
            } catch (Failure e) {
                if (!e.leaseIsGone()) {
                    throw e;
                }
                if (!e.epochHasPassed()) {
                    return;
                }
            }
        }
    }

    /** Keeps trying, so it is for a thread that nobody waits for. */
    void releaseEventually(Grant grant) {
        Deadline deadline = Deadline.in(LINGER);
        try {
            do {
                try {
                    release(grant, deadline);
                    return;
                } catch (IOException e) {
                    LOG.debug("Lease {} is not released yet: {}", grant.id, e.getMessage());
                }
            } while (deadline.pause(1000));
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
        LOG.info("allocd did not take back {}; it will when the lease has expired.", grant.path);
    }

    private Transport.Reply call(String method, String target, Object body, Deadline deadline)
            throws IOException, InterruptedException {
        Future<Transport.Reply> exchange = send(method, target, body, deadline);
        try {
            return await(exchange, deadline);
        } finally {
            exchange.cancel(true);
        }
    }

    private Future<Transport.Reply> send(String method, String target, Object body, Deadline deadline)
            throws IOException {
        byte[] bytes = body == null ? new byte[0] : JSON.writeValueAsBytes(body);
        Transport transport = connection.transport();
        Map<String, String> headers = connection.headers();
        int millis = Math.max(1, deadline.millisLeft());
        // A thread of its own, as socket timeouts cover neither a name look-up nor a dripping answer,
        // and would keep a cancelled task waiting.
        FutureTask<Transport.Reply> exchange =
                new FutureTask<>(() -> transport.send(method, target, headers, bytes, millis));
        Threads.start("allocd request", exchange);
        return exchange;
    }

    private Transport.Reply await(Future<Transport.Reply> exchange, Deadline deadline)
            throws Failure, InterruptedException {
        long asked = System.nanoTime();
        Transport.Reply reply;
        try {
            reply = exchange.get(Math.max(1, deadline.millisLeft()), TimeUnit.MILLISECONDS);
        } catch (TimeoutException | ExecutionException e) {
            Throwable cause = e.getCause();
            if (cause instanceof SSLHandshakeException) {
                throw new Failure(unreachable(cause) + "; check " + AllocdOptions.CA_FILE.key(), 0, false);
            }
            Outages.unanswered(address, asked);
            boolean late = cause == null || cause instanceof SocketTimeoutException;
            throw late ? new Late(address) : new Failure(unreachable(cause), 0, true);
        }
        Outages.answered(address);
        if (reply.status / 100 != 2) {
            throw refusal(reply);
        }
        return reply;
    }

    private String unreachable(Throwable cause) {
        return "cannot reach allocd at " + address + " (" + cause + ")";
    }

    private Failure refusal(Transport.Reply reply) {
        String detail = parse(reply).path("detail").asText("is that allocd's address?");
        String hint = reply.status == 401 ? "; check " + AllocdOptions.TOKEN.key() + " or its token-file" : "";
        if (detail.contains("unknown field")) {
            hint = "; the daemon is older than the plug-in, so upgrade it";
        }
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
            return status == 404 || epochHasPassed();
        }

        boolean epochHasPassed() {
            return status == 409;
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
