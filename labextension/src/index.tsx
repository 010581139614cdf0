import { ILayoutRestorer, type JupyterFrontEnd, type JupyterFrontEndPlugin } from "@jupyterlab/application";
import { Dialog, ICommandPalette, Notification, showDialog, showErrorMessage } from "@jupyterlab/apputils";
import { INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";
import { IStatusBar } from "@jupyterlab/statusbar";
import { ReactWidget, UseSignal } from "@jupyterlab/ui-components";
import * as React from "react";

import { Alerts } from "./alerts";
import { Auto } from "./auto";
import { decorateCells } from "./cells";
import { Fleet } from "./fleet";
import { insertCell } from "./insert";
import { messageOf, Server, type Action, type Cluster } from "./server";
import { Sidebar } from "./sidebar";
import { Status } from "./status";

const EXAMPLE_LAUNCH = "%%acc_launch\naccelerators: tpu-v6e-4\ninfra: sim  # simulated on CPUs";

async function confirmed({ question, label }: Action): Promise<boolean> {
  const buttons = [Dialog.cancelButton({ label: "Keep it" }), Dialog.warnButton({ label })];
  return !question || (await showDialog({ title: label, body: question, buttons, defaultButton: 0 })).button.accept;
}

function activate(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  palette: ICommandPalette | null,
  statusBar: IStatusBar | null,
  restorer: ILayoutRestorer | null,
): void {
  const server = new Server(app.serviceManager.serverSettings);
  const fleet = new Fleet(server);

  const insert = (source: string, run = false) =>
    void insertCell(app, notebooks, source, run).catch((error) => Notification.error(messageOf(error)));
  const openPanel = () => insert("%acc_panel", true);
  const perform = async (cluster: Cluster, action: Action) => {
    // These two change a kernel's current cluster, so they are that notebook's to run.
    if (action.verb === "attach" || action.verb === "start") {
      insert(`%acc_${action.verb} ${cluster.name}`, true);
    } else if (await confirmed(action)) {
      await server
        .perform(cluster.name, action)
        .catch((error) => showErrorMessage(`Could not ${action.verb} ${cluster.name}`, messageOf(error)));
      await fleet.refresh();
    }
  };

  const sidebar = new Sidebar({ fleet, server, perform, insert, openPanel });
  const openSidebar = () => app.shell.activateById(sidebar.id);
  app.shell.add(sidebar, "left", { rank: 250 });
  restorer?.add(sidebar, sidebar.id);
  new Alerts(fleet, perform);
  const status = <UseSignal signal={fleet.changed}>{() => <Status fleet={fleet} open={openSidebar} />}</UseSignal>;
  statusBar?.registerStatusItem("acc-jupyter:status", { item: ReactWidget.create(status), align: "left", rank: 10 });

  const autos = new WeakMap<NotebookPanel, Auto>();
  const currentAuto = () => (notebooks.currentWidget ? autos.get(notebooks.currentWidget) : undefined);
  app.docRegistry.addWidgetExtension("Notebook", {
    createNew: (panel: NotebookPanel) => {
      const auto = new Auto(panel);
      autos.set(panel, auto);
      decorateCells(panel, auto);
      if (!panel.toolbar.insertAfter("cellType", "acc-auto", auto.control)) {
        panel.toolbar.addItem("acc-auto", auto.control);
      }
    },
  });

  const commands = {
    "show-clusters": { label: "Show Clusters and Availability", execute: openSidebar },
    "open-panel": { label: "Launch a Cluster…", execute: openPanel },
    "insert-launch": { label: "Insert a Launch Cell", execute: () => insert(EXAMPLE_LAUNCH) },
    "watch-devices": { label: "Watch the Devices", execute: () => insert("%acc_devices --watch", true) },
    "toggle-auto": {
      label: "Run Every Cell on the Cluster",
      isEnabled: () => Boolean(currentAuto()),
      isToggled: () => Boolean(currentAuto()?.on),
      execute: () => currentAuto()?.toggle(),
    },
  };
  for (const [name, options] of Object.entries(commands)) {
    app.commands.addCommand(`acc-jupyter:${name}`, options);
    palette?.addItem({ command: `acc-jupyter:${name}`, category: "Accelerators" });
  }
}

const plugin: JupyterFrontEndPlugin<void> = {
  id: "acc-jupyter:plugin",
  description: "Clusters of accelerators in the sidebar, the status bar and the notebook.",
  autoStart: true,
  requires: [INotebookTracker],
  optional: [ICommandPalette, IStatusBar, ILayoutRestorer],
  activate,
};

export default plugin;
