/** Puts our cells into the current notebook, or into a new one. */

import type { JupyterFrontEnd } from "@jupyterlab/application";
import { NotebookActions, type INotebookTracker, type NotebookPanel } from "@jupyterlab/notebook";

import { LOAD, runSilently } from "./kernel";

async function currentNotebook(app: JupyterFrontEnd, notebooks: INotebookTracker): Promise<NotebookPanel> {
  const kernelName = app.serviceManager.kernelspecs.specs?.default;
  const panel =
    notebooks.currentWidget ?? ((await app.commands.execute("notebook:create-new", { kernelName })) as NotebookPanel);
  await panel.context.ready;
  app.shell.activateById(panel.id);
  return panel;
}

function addCell({ content }: NotebookPanel, source: string): void {
  const active = content.activeCell?.model;
  if (active?.type === "code" && !active.sharedModel.getSource().trim()) {
    active.sharedModel.setSource(source);
  } else {
    const index = content.activeCellIndex + 1;
    content.model?.sharedModel.insertCell(index, { cell_type: "code", source, metadata: { trusted: true } });
    content.activeCellIndex = index;
  }
  content.deselectAll();
  void content.scrollToItem(content.activeCellIndex);
}

export async function insertCell(
  app: JupyterFrontEnd,
  notebooks: INotebookTracker,
  source: string,
  run: boolean,
): Promise<void> {
  const panel = await currentNotebook(app, notebooks);
  const above = panel.content.widgets.slice(0, panel.content.activeCellIndex + 1);
  if (!above.some((cell) => /^%(re)?load_ext acc_jupyter/m.test(cell.model.sharedModel.getSource()))) {
    addCell(panel, "%load_ext acc_jupyter");
  }
  addCell(panel, source);
  const inserted = panel.content.activeCell;
  // The cell above is for the next Run All. This kernel may not have run it.
  await runSilently(panel, LOAD);
  if (run && inserted) {
    await NotebookActions.runCells(panel.content, [inserted], panel.sessionContext);
  }
}
