/** The status bar's item: what is running, and what it costs an hour. */

import * as React from "react";

import type { Fleet } from "./fleet";
import { chipIcon } from "./icon";
import type { Cluster } from "./server";

const DOLLARS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });

function spend(clusters: Cluster[]): string {
  const total = clusters.reduce((sum, cluster) => sum + (cluster.price ?? 0), 0);
  const unpriced = clusters.filter((cluster) => cluster.price === null).length;
  if (!unpriced) {
    return `${DOLLARS.format(total)}/h`;
  }
  return total ? `${DOLLARS.format(total)}/h + ${unpriced} unpriced` : "price unknown";
}

function summary(clusters: Cluster[]): string {
  const held = clusters.filter((cluster) => cluster.state !== "stopped");
  const [first] = held;
  if (!first) {
    return clusters.length ? `${clusters.length} stopped` : "No clusters";
  }
  return `${held.length === 1 ? `${first.name}: ${first.hardware}` : `${held.length} clusters`} · ${spend(held)}`;
}

export function Status({ fleet, open }: { fleet: Fleet; open: () => void }): React.JSX.Element {
  const clusters = fleet.seen?.clusters ?? [];
  const lines = clusters.map(({ name, hardware, state }) => `${name}: ${hardware}, ${state}`);
  const warned = clusters.some((cluster) => cluster.warning || cluster.tone === "bad");
  return (
    <button className="acc-status" data-warned={warned} title={fleet.failure || lines.join("\n")} onClick={open}>
      <chipIcon.react tag="span" width="14px" height="14px" />
      {fleet.failure || !fleet.seen ? "Clusters unknown" : summary(clusters)}
    </button>
  );
}
