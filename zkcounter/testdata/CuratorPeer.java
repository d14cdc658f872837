import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.atomic.AtomicValue;
import org.apache.curator.framework.recipes.atomic.DistributedAtomicInteger;
import org.apache.curator.retry.RetryNTimes;

/** For each path on standard input, increments that counter and prints the new value or the error. */
public class CuratorPeer {
    public static void main(String[] args) throws Exception {
        RetryNTimes retry = new RetryNTimes(10_000, 1);
        try (CuratorFramework client = CuratorFrameworkFactory.newClient(args[0], retry)) {
            client.start();
            client.blockUntilConnected();
            BufferedReader paths = new BufferedReader(new InputStreamReader(System.in));
            for (String path; (path = paths.readLine()) != null; ) {
                try {
                    AtomicValue<Integer> value = new DistributedAtomicInteger(client, path, retry).increment();
                    System.out.println(value.succeeded() ? value.postValue() : "error: gave up");
                } catch (RuntimeException e) {
                    System.out.println("error: " + e.getMessage());
                }
            }
        }
    }
}
