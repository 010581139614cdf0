/** Highlights launch cells as YAML, and marks the cells that run on the hosts. */

import type { Cell } from "@jupyterlab/cells";
import type { NotebookPanel } from "@jupyterlab/notebook";

import type { Auto } from "./auto";

const LANGUAGES: Record<string, string> = { acc_launch: "text/x-yaml", acc_submit: "text/x-sh" };
/** As in `acc_jupyter/magics/auto.py`. */
const OURS = /^\s*((\w+\s*=\s*)?%%?acc_|%(re)?load_ext acc_jupyter)/;

function takenByAuto(source: string): boolean {
  const code = source.split("\n").filter((line) => !/^\s*(#|$)/.test(line));
  return code.length > 0 && !code.some((line) => OURS.test(line));
}

export function decorateCells({ content }: NotebookPanel, auto: Auto): void {
  const followed = new WeakSet<Cell>();

  const decorate = (cell: Cell) => {
    const source = cell.model.sharedModel.getSource();
    const magic = /^\s*%%(\w+)/.exec(source)?.[1] ?? "";
    const remote = magic === "acc_run" || magic === "acc_submit" || (auto.on && takenByAuto(source));
    cell.toggleClass("acc-remote", remote);
    if (Object.hasOwn(LANGUAGES, magic)) {
      cell.model.mimeType = LANGUAGES[magic] ?? "";
    } else if (Object.values(LANGUAGES).includes(cell.model.mimeType)) {
      cell.model.mimeType = content.codeMimetype;
    }
  };

  const decorateAll = () => {
    for (const cell of content.widgets.filter((each) => each.model.type === "code")) {
      if (!followed.has(cell)) {
        followed.add(cell);
        cell.model.contentChanged.connect(() => decorate(cell), cell);
        // The notebook sets every cell's language again when its kernel answers.
        cell.model.mimeTypeChanged.connect(() => queueMicrotask(() => cell.isDisposed || decorate(cell)), cell);
      }
      decorate(cell);
    }
  };

  content.model?.cells.changed.connect(decorateAll, content);
  auto.changed.connect(decorateAll);
  decorateAll();
}
