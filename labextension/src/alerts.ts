/** Notifications before a cluster ends by itself, and after it has. */

import { Notification } from "@jupyterlab/apputils";

import type { Fleet } from "./fleet";
import type { Action, Cluster, Clusters } from "./server";

/** A release from a notebook looks like an ending for a moment. */
const SETTLED_S = 3;
const NEWS_S = 60;

export class Alerts {
  private readonly warnings = new Map<string, string>();
  private readonly toldEndings = new Set<string>();
  private previous: Clusters | null = null;

  constructor(
    fleet: Fleet,
    private readonly perform: (cluster: Cluster, action: Action) => Promise<void>,
  ) {
    fleet.changed.connect(() => {
      if (fleet.seen && fleet.seen !== this.previous) {
        this.warn(fleet.seen.clusters);
        this.mourn(fleet.seen);
        this.previous = fleet.seen;
      }
    });
  }

  private warn(clusters: Cluster[]): void {
    for (const [name, id] of this.warnings) {
      if (!clusters.some((cluster) => cluster.name === name && cluster.warning)) {
        Notification.dismiss(id);
        this.warnings.delete(name);
      }
    }
    for (const cluster of clusters.filter((each) => each.warning)) {
      const actions = cluster.actions
        .filter((action) => action.verb === "extend")
        .map((action) => ({ label: action.label, callback: () => void this.extend(cluster, action) }));
      const id = this.warnings.get(cluster.name);
      if (id) {
        Notification.update({ id, message: cluster.warning, actions });
      } else {
        this.warnings.set(cluster.name, Notification.warning(cluster.warning, { autoClose: false, actions }));
      }
    }
  }

  /** An extension does not move a budget, so a warning that still holds afterwards is given again. */
  private async extend(cluster: Cluster, action: Action): Promise<void> {
    await this.perform(cluster, action);
    this.warnings.delete(cluster.name);
  }

  private mourn(seen: Clusters): void {
    for (const { id, text, age_s } of seen.endings) {
      if (age_s >= SETTLED_S && !this.toldEndings.has(id)) {
        this.toldEndings.add(id);
        if (this.previous || age_s < NEWS_S) {
          Notification.error(text, { autoClose: false });
        }
      }
    }
    for (const { name, state, detail } of seen.clusters) {
      const before = this.previous?.clusters.find((cluster) => cluster.name === name);
      if (before && before.state !== state && (state === "failed" || state === "stopped")) {
        Notification.emit(`${name} has ${state}. ${detail}`, state === "failed" ? "error" : "info", {
          autoClose: false,
        });
      }
    }
  }
}
