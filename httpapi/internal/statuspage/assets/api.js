// @ts-check
// The daemon's answers, as far as the page reads them. httpapi/openapi.yaml has them whole.

/**
 * @typedef {{ iops: number, bytes_per_second: number }} Rate
 * @typedef {{ state: string, error?: string }} ZooKeeper
 * @typedef {{ tone: string, title: string, detail: string, disks?: string[] }} Finding
 * @typedef {{ node: string, version: string, policy: string, zookeeper?: ZooKeeper, verdict: Finding[],
 *   lease_counts: { active: number, kept: number, expired: number },
 *   unused: Record<"restorable" | "not_restorable", { leases: number, bytes: number }> }} Status
 * @typedef {{ read_iops: number, write_iops: number, read_bytes_per_second: number, write_bytes_per_second: number,
 *   latency_ms: number, queue_depth: number, saturated: boolean, limit?: string }} Load
 * @typedef {{ job: string, operator: string, slot: number, job_name?: string, operator_name?: string }} Owner
 * @typedef {{ remaining_bytes: number, total_bytes: number, moving: number, pinned: number,
 *   pins: (Owner & { lease: string, reason: string })[], holders?: string[], drained: boolean, summary: string }} Drain
 * @typedef {{ device: string, load?: Load, laggard: boolean }} Member
 * @typedef {{ id: string, path: string, device: string, state: string, reason?: string, labels: string[],
 *   leases: number, size_bytes: number, free_bytes: number, fill: number, load?: Load, utilization?: number,
 *   capacity: Rate, capacity_source: string, members?: Member[], drain?: Drain,
 *   blame?: { by_bandwidth: boolean, unexplained: number, copying?: boolean } }} Disk
 * @typedef {{ disk: string, path: string, io?: Rate, stored_bytes?: number }} Dir
 * @typedef {Owner & { id: string, state: string, placement: string, policy: string, reason: string, dirs: Dir[],
 *   restorable: boolean, size_bytes?: number, unused_since?: string }} Lease
 * @typedef {{ at: string, disks: Record<string, { iops: number }> }} Sample
 * @typedef {{ name: string, addr: string, version: string, policy: string, disks: number, usable_disks: number,
 *   leases: number, error?: string, verdict?: string, tone?: string, gone_since?: string }} Peer
 * @typedef {{ nodes: Peer[], total: number, problem?: string }} Cluster
 * @typedef {{ status: Status, disks: Disk[], samples: Sample[], leases: Map<string, Lease[]>, unused: Lease[], search: string }} Snapshot
 */

// Longer than the daemon waits for ZooKeeper, so that its own explanation arrives first.
const timeoutMS = 8000;

/** An answer other than 200. */
export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

/**
 * @template T
 * @param {string} route relative, so that the page also works under a proxy's prefix
 * @param {string} token
 * @returns {Promise<T>}
 */
async function get(route, token) {
  // A header holds bytes, and the daemon compares them with the UTF-8 in its file.
  const bytes = Array.from(new TextEncoder().encode(token), (byte) => String.fromCharCode(byte)).join("");
  const answer = await fetch(route, {
    headers: token ? { Authorization: `Bearer ${bytes}` } : {},
    signal: AbortSignal.timeout(timeoutMS),
  });
  if (!answer.ok) {
    /** @type {{ detail?: string }} */
    const problem = await answer.json().catch(() => ({}));
    throw new Refusal(answer.status, problem.detail ?? `the answer was HTTP ${answer.status}`);
  }
  return answer.json();
}

/**
 * Reads the node with only each disk's busiest leases, so the answers stay small however many it has.
 * @param {string} token
 * @param {string} search empty for all leases
 * @param {(disk: Disk) => number} limit
 * @param {string[]} open ids of the leases that are being looked at, which stay although others are busier
 * @returns {Promise<Snapshot>}
 */
export async function readNode(token, search, limit, open) {
  /** @type {[Status, { disks: Disk[], dropped: Disk[] }, { samples: Sample[] }, { leases: Lease[] }]} */
  const [status, { disks: configured, dropped }, { samples }, { leases: unused }] = await Promise.all([
    get("v1/status", token),
    get("v1/disks", token),
    get("v1/history", token),
    get(`v1/leases?${new URLSearchParams({ unused: "true", limit: "50", ...(search && { search }) })}`, token),
  ]);
  const disks = [...configured, ...dropped];
  /** @type {Lease[]} */
  const watched = (await Promise.all(open.map((id) => get(`v1/leases/${id}`, token).catch(() => [])))).flat();
  /** @type {Map<string, Lease[]>} */
  const leases = new Map();
  await Promise.all(disks.filter((disk) => disk.leases > 0).map(async (disk) => {
    const query = new URLSearchParams({ disk: disk.id, hottest: String(limit(disk)), ...(search && { search }) });
    /** @type {{ leases: Lease[] }} */
    const answer = await get(`v1/leases?${query}`, token);
    const others = watched.filter(({ id, dirs }) => dirs.some((dir) => dir.disk === disk.id) && !answer.leases.some((lease) => lease.id === id));
    leases.set(disk.id, [...answer.leases, ...(search ? [] : others)]);
  }));
  return { status, disks, samples, leases, unused, search };
}

/**
 * @param {string} token
 * @returns {Promise<Cluster>}
 */
export async function readCluster(token) {
  try {
    return await get("v1/nodes?limit=100", token);
  } catch (error) {
    return { nodes: [], total: 0, problem: error instanceof Refusal ? error.message : "the daemon does not answer" };
  }
}
