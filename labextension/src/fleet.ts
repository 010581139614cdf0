/** The clusters as last seen. The sidebar, the status bar and the alerts share this one poll. */

import { Poll } from "@lumino/polling";
import { Signal } from "@lumino/signaling";

import { messageOf, type Clusters, type Server } from "./server";

const WATCHED_MS = 3_000;
const UNWATCHED_MS = 15_000;

export class Fleet {
  seen: Clusters | null = null;
  /** Why `seen` is out of date, if it is. */
  failure = "";
  readonly changed = new Signal<this, void>(this);
  private readonly poll: Poll;

  constructor(private readonly server: Server) {
    this.poll = new Poll({
      name: "acc-jupyter:clusters",
      factory: () => this.look(),
      frequency: { interval: UNWATCHED_MS, backoff: false },
    });
  }

  async refresh(): Promise<void> {
    await this.poll.refresh();
    await this.poll.tick;
  }

  setWatched(watched: boolean): void {
    this.poll.frequency = { ...this.poll.frequency, interval: watched ? WATCHED_MS : UNWATCHED_MS };
    if (watched) {
      void this.refresh();
    }
  }

  private async look(): Promise<void> {
    try {
      this.seen = await this.server.clusters();
      this.failure = "";
    } catch (error) {
      this.failure = messageOf(error);
    }
    this.changed.emit();
  }
}
