// @ts-check
// One card for each disk.
/** @import { Disk, Drain, Lease, Load, Member, Snapshot } from "./api.js" */
/** @import { Scale } from "./chart.js" */
import { bar, chart } from "./chart.js";
import { html, name } from "./dom.js";
import { bytes, counted, decimal, iops, ownerName, percent, whole } from "./format.js";

/** How many slots a card lists: at first, and after each "Show more". */
export const listSizes = [6, 50, 500];

/**
 * A lease's rate on a disk, by the measure that limits the disk. It is undefined if the holder does not report.
 * @type {(lease: Lease, disk: Disk) => number | undefined}
 */
const rateOn = (lease, disk) => lease.dirs.find((dir) => dir.disk === disk.id)?.io?.[disk.blame?.by_bandwidth ? "bytes_per_second" : "iops"];

/**
 * A state that a newer daemon adds counts as bad.
 * @param {Disk} disk
 * @returns {string}
 */
function toneOf({ state }) {
  if (state === "healthy") return "good";
  if (["cordoned", "draining", "pulled"].includes(state)) return "calm";
  return ["full", "out-of-inodes", "overloaded"].includes(state) ? "warn" : "bad";
}

/**
 * @param {Snapshot} node
 * @param {Scale} scale
 * @param {string[]} hot ids of the disks that the verdict names
 * @returns {Element[]}
 */
export function diskCards(node, scale, hot) {
  return node.disks.map((disk) => {
    const tone = toneOf(disk);
    const shared = disk.device !== "unknown" && node.disks.some((other) => other !== disk && other.device === disk.device);
    const device = disk.device === "unknown" ? "device unknown" : disk.device + (shared ? " (shared)" : "");
    return html("article", { class: `card disk ${tone === "bad" ? "bad" : hot.includes(disk.id) ? "warn" : ""}`, "data-key": disk.id },
      html("div", { class: "split" }, html("h3", {}, disk.path), html("span", { class: `pill ${tone}` }, disk.state)),
      html("p", { class: "muted" }, [device, ...disk.labels].join(" · ")),
      headline(disk),
      chart(disk, node.samples, scale),
      disk.load && figures(disk.load),
      disk.size_bytes > 0 && html("div", { "data-key": "fill" },
        html("p", { class: "split muted" },
          html("span", {}, `${percent(disk.fill)} full`),
          html("span", {}, `${bytes(disk.free_bytes)} free of ${bytes(disk.size_bytes)}`)),
        bar(disk.fill, disk.fill >= 0.85 ? "warn" : "calm")),
      disk.drain && drain(disk.drain),
      disk.reason && html("p", { class: `note ${tone}`, "data-key": "reason" }, disk.reason),
      disk.members && html("ul", { class: "members" }, ...disk.members.map(member)),
      slots(node, disk));
  });
}

/**
 * @param {Disk} disk
 * @returns {Element}
 */
function headline({ load, utilization }) {
  if (!load) return html("p", { class: "headline" }, html("b", { class: "muted" }, "–"), " load unknown");
  // Only one is shown: a second line would push this chart below the others.
  const limit = load.saturated && (load.limit ? `at its ${load.limit === "iops" ? "IOPS" : load.limit} limit` : "saturated");
  const share = utilization !== undefined && `${percent(utilization)} of capacity`;
  return html("p", { class: "headline" },
    html("b", {}, whole(iops(load))), " IOPS", html("span", {}, limit || share));
}

/**
 * @param {Load} load
 * @returns {Element}
 */
function figures(load) {
  return html("dl", { class: "figures" }, ...Object.entries({
    Latency: `${decimal(load.latency_ms)} ms`,
    Queue: decimal(load.queue_depth),
    Traffic: `${bytes(load.read_bytes_per_second + load.write_bytes_per_second)}/s`,
  }).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))));
}

/**
 * @param {Member} member
 * @returns {Element}
 */
function member({ device, load, laggard }) {
  return html("li", { class: "split muted" },
    html("span", {}, device, " ", laggard && html("span", { class: "pill warn" }, "holds the stripe back")),
    html("span", {}, load ? `${whole(iops(load))} IOPS, ${decimal(load.latency_ms)} ms` : "load unknown"));
}

/**
 * @param {Drain} drain
 * @returns {Element}
 */
function drain({ remaining_bytes: remaining, total_bytes: total, pinned, pins, holders, drained, summary }) {
  return html("div", { class: `note ${drained ? "good" : "calm"} drain`, "data-key": "drain" },
    html("p", { class: "split" }, html("b", {}, summary), total > 0 && html("span", {}, `${bytes(total - remaining)} of ${bytes(total)}`)),
    total > 0 && bar(1 - remaining / total),
    pinned > 0 && html("details", {},
      html("summary", {}, `${counted(pinned, "lease")} cannot move`),
      ...pins.map((pin) => html("p", { "data-key": pin.lease }, name(pin), `, slot ${pin.slot}, `, html("code", {}, pin.lease), `: ${pin.reason}`))),
    ...(holders ?? []).map((holder) => html("p", { class: "holder" }, holder)));
}

/**
 * @param {Snapshot} node
 * @param {Disk} disk
 * @returns {Element}
 */
function slots(node, disk) {
  const leases = node.leases.get(disk.id) ?? [];
  const partial = leases.length < disk.leases;
  const listed = listSizes.findLast((size) => size <= leases.length);
  const larger = listSizes.find((size) => size > leases.length);
  const traffic = disk.load ? disk.load.read_bytes_per_second + disk.load.write_bytes_per_second : 0;
  const hottest = Math.max(1, disk.blame?.by_bandwidth ? traffic : iops(disk.load), ...leases.map((lease) => rateOn(lease, disk) ?? 0));
  /** @type {(size: number | undefined, text: string) => Element | false} */
  const button = (size, text) => size !== undefined && html("button", { "data-key": text, "data-disk": disk.id, "data-size": size }, text);
  return html("section", { class: "slots" },
    html("h4", { class: "split" },
      html("span", {}, partial ? `${whole(leases.length)} of ${counted(disk.leases, "slot")}` : counted(disk.leases, "slot")),
      leases.length > 0 && html("span", {}, disk.blame?.by_bandwidth ? "Traffic" : "IOPS")),
    ...leases.map((lease) => slot(lease, disk, hottest)),
    disk.blame && disk.blame.unexplained >= 0.05 && html("p", { class: "muted unexplained", "data-key": "unexplained" },
      `No lease explains ${percent(disk.blame.unexplained)} of the load${disk.blame.copying ? ", which includes a drain's copy" : ""}.`),
    partial && listed !== undefined && button(larger, "Show more"),
    (listed ?? 0) > Math.min(...listSizes) && button(listSizes[0], "Show fewer"));
}

/**
 * @param {Lease} lease
 * @param {Disk} disk
 * @param {number} hottest
 * @returns {Element}
 */
function slot(lease, disk, hottest) {
  const rate = rateOn(lease, disk);
  const shown = rate === undefined ? "unknown" : disk.blame?.by_bandwidth ? `${bytes(rate)}/s` : whole(rate);
  const dir = lease.dirs.find((dir) => dir.disk === disk.id);
  const tags = [lease.placement !== "single" && lease.placement, lease.state !== "active" && lease.state];
  const facts = {
    Why: `${lease.policy}: ${lease.reason}`,
    Path: dir?.path,
    Size: lease.size_bytes === undefined ? "unknown" : bytes(lease.size_bytes),
    Here: lease.dirs.length > 1 && dir?.stored_bytes ? bytes(dir.stored_bytes) : "",
    Owner: ownerName(lease),
    Ids: lease.job_name || lease.operator_name ? `${lease.job} / ${lease.operator}` : "",
    Lease: lease.id,
  };
  return html("details", { class: "slot", "data-key": lease.id },
    html("summary", {},
      name(lease),
      html("b", {}, `#${lease.slot}`),
      ...tags.map((tag) => tag && html("span", { class: "tag" }, tag)),
      html("output", { "aria-live": "off" }, lease.state === "active" ? shown : ""),
      bar((rate ?? 0) / hottest)),
    html("dl", {}, ...Object.entries(facts).flatMap(([name, value]) => (value ? [html("dt", {}, name), html("dd", {}, value)] : []))));
}
