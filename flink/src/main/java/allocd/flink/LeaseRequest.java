package allocd.flink;

import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CodingErrorAction;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import org.apache.flink.runtime.execution.Environment;
import org.apache.flink.runtime.state.StateBackend.KeyedStateBackendParameters;

/** Who asks for a directory: one subtask of one operator. */
final class LeaseRequest {
    /** Flink's identifier reads "Class_id_(3/8)". All subtasks share the id, so allocd can balance them. */
    private static final Pattern OPERATOR_ID = Pattern.compile("_([0-9a-f]{32})_\\(");

    private static final int MAX_NAME_BYTES = 200;

    final String job;
    private final String jobName;
    private final String operator;
    private final String operatorName;
    private final int subtask;
    private final List<String> labels;

    LeaseRequest(String job, String jobName, String operator, String operatorName, int subtask, List<String> labels) {
        this.job = job;
        this.jobName = displayName(jobName);
        this.operator = operator;
        this.operatorName = displayName(operatorName);
        this.subtask = subtask;
        this.labels = labels;
    }

    static LeaseRequest of(KeyedStateBackendParameters<?> parameters, List<String> labels) {
        Environment task = parameters.getEnv();
        Matcher id = OPERATOR_ID.matcher(parameters.getOperatorIdentifier());
        Map<String, String> scope = parameters.getMetricGroup().getAllVariables();
        return new LeaseRequest(
                parameters.getJobID().toString(),
                task.getJobInfo().getJobName(),
                id.find() ? id.group(1) : parameters.getOperatorIdentifier(),
                scope.getOrDefault("<operator_name>", task.getTaskInfo().getTaskName()),
                task.getTaskInfo().getIndexOfThisSubtask(),
                labels);
    }

    /** It asks to relocate because Flink restores from its checkpoints, never from the directory. */
    Map<String, Object> body(String holder) {
        return Map.of(
                "job", job, "job_name", jobName,
                "operator", operator, "operator_name", operatorName,
                "slot", subtask, "labels", labels,
                "holder", holder, "relocate", true);
    }

    /** A SQL job's name can be a whole statement, which must not cost it its lease. */
    private static String displayName(String name) {
        CharBuffer line = CharBuffer.wrap(name.replaceAll("[\\p{Cc}\\s]+", " ").strip());
        ByteBuffer start = ByteBuffer.allocate(MAX_NAME_BYTES);
        StandardCharsets.UTF_8.newEncoder().onMalformedInput(CodingErrorAction.REPLACE).encode(line, start, true);
        return new String(start.array(), 0, start.position(), StandardCharsets.UTF_8);
    }

    @Override
    public String toString() {
        return "job \"" + jobName + "\", operator \"" + operatorName + "\", subtask " + subtask;
    }
}
