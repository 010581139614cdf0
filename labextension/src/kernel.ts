import type { NotebookPanel } from "@jupyterlab/notebook";
import type { KernelMessage } from "@jupyterlab/services";

export const LOAD = 'get_ipython().extension_manager.load_extension("acc_jupyter")';

/** Runs code that leaves no trace in the notebook, and whose failure does not drop the cells queued behind it. */
export async function runSilently(
  panel: NotebookPanel,
  code: string,
  expressions: Record<string, string> = {},
): Promise<KernelMessage.IExecuteReplyMsg["content"]> {
  await panel.sessionContext.ready;
  const kernel = panel.sessionContext.session?.kernel;
  if (!kernel) {
    throw new Error("This notebook has no kernel.");
  }
  const request = { code, silent: true, store_history: false, stop_on_error: false, user_expressions: expressions };
  return (await kernel.requestExecute(request).done).content;
}
