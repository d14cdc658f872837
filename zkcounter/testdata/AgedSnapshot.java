import java.io.File;
import java.util.HashMap;
import org.apache.zookeeper.ZooDefs;
import org.apache.zookeeper.server.DataTree;
import org.apache.zookeeper.server.persistence.FileSnap;

/**
 * Writes a snapshot into the folder args[0]. Each further argument is a version, and becomes a
 * znode of that name and version. No client call sets a version, and counting up would take days.
 */
public class AgedSnapshot {
    public static void main(String[] args) throws Exception {
        DataTree tree = new DataTree();
        for (int i = 1; i < args.length; i++) {
            tree.createNode("/" + args[i], new byte[0], ZooDefs.Ids.OPEN_ACL_UNSAFE, 0, -1, 1, 0);
            tree.setData("/" + args[i], "v1".getBytes(), Integer.parseInt(args[i]), 1, 0);
            tree.createNode("/" + args[i] + "/allocd-v1", new byte[0], ZooDefs.Ids.OPEN_ACL_UNSAFE, 0, -1, 1, 0);
        }
        File folder = new File(args[0]);
        folder.mkdirs();
        new FileSnap(folder).serialize(tree, new HashMap<>(), new File(folder, "snapshot.1"), true);
    }
}
