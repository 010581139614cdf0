/** The server extension's API. `acc_jupyter/server/answers.py` defines these shapes. */

import { URLExt } from "@jupyterlab/coreutils";
import { ServerConnection } from "@jupyterlab/services";

export interface Action {
  verb: "attach" | "start" | "extend" | "stop" | "release";
  label: string;
  question: string;
}

export interface Cluster {
  name: string;
  infra: string;
  hardware: string;
  size: string;
  state: string;
  tone: string;
  detail: string;
  busy: boolean;
  price: number | null;
  spent: string;
  time_left: string;
  warning: string;
  actions: Action[];
}

export interface Clusters {
  clusters: Cluster[];
  notes: string[];
  endings: { id: string; text: string; age_s: number }[];
}

export interface Memory {
  text: string;
  share: number;
  tone: string;
}

export interface Stock {
  infra: string;
  accelerator: string;
  unit: string;
  total: number | null;
  free: number | null;
  price: string;
  note: string;
  cell: string;
}

export interface Availability {
  stock: Stock[];
  notes: string[];
  places: string[];
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

export class Server {
  constructor(private readonly settings: ServerConnection.ISettings) {}

  clusters(): Promise<Clusters> {
    return this.request("GET", "clusters");
  }

  memory(name: string): Promise<Memory | null> {
    return this.request("GET", `clusters/${encodeURIComponent(name)}/memory`);
  }

  availability(infra: string): Promise<Availability> {
    return this.request("GET", `availability?infra=${encodeURIComponent(infra)}`);
  }

  perform(name: string, action: Action): Promise<unknown> {
    return this.request("POST", `clusters/${encodeURIComponent(name)}/${action.verb}`);
  }

  private async request<Body>(method: string, path: string): Promise<Body> {
    const url = `${URLExt.join(this.settings.baseUrl, "acc_jupyter")}/${path}`;
    const response = await ServerConnection.makeRequest(url, { method }, this.settings);
    if (response.status === 404 && !response.headers.get("Content-Type")?.includes("json")) {
      throw new Error("The acc_jupyter server extension is not running. Restart JupyterLab after installing it.");
    }
    if (!response.ok) {
      throw await ServerConnection.ResponseError.create(response);
    }
    return (await response.json()) as Body;
  }
}
