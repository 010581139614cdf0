/** A notebook's `%acc_auto`. The kernel holds the truth, and is asked whenever that may have changed. */

import { Notification } from "@jupyterlab/apputils";
import { NotebookActions, type NotebookPanel } from "@jupyterlab/notebook";
import type { Kernel } from "@jupyterlab/services";
import { Switch } from "@jupyterlab/ui-components";
import { Signal } from "@lumino/signaling";

import { LOAD, runSilently } from "./kernel";
import { messageOf } from "./server";

const IS_ON = 'get_ipython().magics_manager.registry["CellMagics"].auto.on';

export class Auto {
  on = false;
  readonly changed = new Signal<this, void>(this);
  readonly control = new Switch();
  private asking = false;

  constructor(private readonly panel: NotebookPanel) {
    this.control.label = "Run on cluster";
    this.control.caption = "Run every cell on the current cluster (%acc_auto)";
    this.control.addClass("acc-auto");
    this.control.valueChanged.connect((_, { newValue }) => {
      if (newValue !== this.on) {
        void this.toggle();
      }
    });
    panel.sessionContext.kernelChanged.connect(() => {
      this.show(false);
      void this.ask();
    }, this);
    panel.sessionContext.statusChanged.connect((_, status: Kernel.Status) => {
      if (["restarting", "autorestarting", "dead"].includes(status)) {
        this.show(false);
      }
    }, this);
    NotebookActions.executed.connect((_, { notebook }) => {
      if (notebook === panel.content) {
        void this.ask();
      }
    }, this);
    panel.disposed.connect(() => Signal.clearData(this));
  }

  async toggle(): Promise<void> {
    const wanted = !this.on;
    try {
      const code = `${LOAD}; get_ipython().run_line_magic("acc_auto", "${wanted ? "on" : "off"}")`;
      const reply = await runSilently(this.panel, code);
      if (reply.status !== "ok") {
        throw new Error(reply.status === "error" ? reply.evalue : "The kernel was interrupted. Try again.");
      }
      this.show(wanted);
    } catch (error) {
      this.show(this.on);
      Notification.error(messageOf(error), { autoClose: 8_000 });
    }
  }

  private show(on: boolean): void {
    this.on = this.control.value = on;
    this.changed.emit();
  }

  /** The question waits behind the cells of a Run All, so one is enough. Others' notebooks are asked nothing. */
  private async ask(): Promise<void> {
    await this.panel.context.ready;
    const cells = this.panel.content.widgets;
    if (this.asking || !(this.on || cells.some((cell) => cell.model.sharedModel.getSource().includes("acc_")))) {
      return;
    }
    this.asking = true;
    const reply = await runSilently(this.panel, "", { on: IS_ON }).catch(() => null);
    this.asking = false;
    if (reply?.status === "ok") {
      const answer = reply.user_expressions.on as { data?: Record<string, string> } | undefined;
      this.show(answer?.data?.["text/plain"] === "True");
    } else if (reply && reply.status !== "error") {
      await this.ask(); // it was dropped with the cells behind one that failed
    }
  }
}
