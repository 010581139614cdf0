import { ReactWidget } from "@jupyterlab/ui-components";
import * as React from "react";

import { AvailabilityList } from "./availability";
import { ClusterCard } from "./cluster-card";
import type { Fleet } from "./fleet";
import { chipIcon } from "./icon";
import type { Action, Cluster, Server } from "./server";

interface Options {
  fleet: Fleet;
  server: Server;
  perform: (cluster: Cluster, action: Action) => Promise<void>;
  insert: (source: string) => void;
  openPanel: () => void;
}

export class Sidebar extends ReactWidget {
  constructor(private readonly options: Options) {
    super();
    this.id = "acc-sidebar";
    this.title.icon = chipIcon;
    this.title.caption = "Accelerators";
    this.addClass("acc-sidebar");
    options.fleet.changed.connect(() => this.update());
  }

  protected onAfterShow(): void {
    this.options.fleet.setWatched(true);
    this.update();
  }

  protected onAfterHide(): void {
    this.options.fleet.setWatched(false);
    this.update();
  }

  /** Nothing while hidden, which ends the polls for memory and availability. */
  protected render(): React.JSX.Element {
    const { fleet, server, perform, insert, openPanel } = this.options;
    if (!this.isVisible) {
      return <></>;
    }
    return (
      <>
        <section>
          <h2>
            Clusters
            <button className="acc-button acc-primary" onClick={openPanel}>
              New cluster
            </button>
          </h2>
          {fleet.failure && <p className="acc-callout acc-bad">This list is out of date. {fleet.failure}</p>}
          {!fleet.failure && !fleet.seen?.clusters.length && (
            <p className="acc-note">{fleet.seen ? "No clusters." : "Looking…"}</p>
          )}
          <ul>
            {fleet.seen?.clusters.map((cluster) => (
              <ClusterCard key={cluster.name} cluster={cluster} server={server} perform={perform} />
            ))}
          </ul>
          {fleet.seen?.notes.map((note) => (
            <p key={note} className="acc-note">
              {note}
            </p>
          ))}
        </section>
        <AvailabilityList server={server} insert={insert} />
      </>
    );
  }
}
