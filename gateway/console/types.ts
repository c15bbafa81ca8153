// What the console's API answers, for `tsc`. This file is not served.

export interface Session {
  token: string;
  reviewer: string | null;
  gateway: string;
}

export interface Overview {
  now: string;
  holds: HoldSummary[];
  agents: string[];
  servers: string[];
  drift: { warn: number; defer: number; deny: number };
}

export interface HoldSummary {
  id: string;
  status: string;
  created: string;
  expires: string;
  agent: string;
  action: string;
  causes: string[];
}

export interface Finding {
  cause: string;
  reason: string;
  rule?: string | null;
  enforced?: boolean;
}

export interface Grounds {
  verdict: string;
  risk: string;
  objective: string | null;
  findings: Finding[];
  factors: string[];
  reads: string[];
  writes: string[];
  hosts: string[];
  leaks: string[];
  reaches_further: boolean;
  passage: { text: string; source: string; integrity: string } | null;
  policy: string;
}

export interface Route {
  agent: string;
  user: string | null;
  task: string;
  server: string;
  manifest: string;
  method: string;
  name: string;
}

export interface Hold {
  id: string;
  status: string;
  created: string;
  expires: string;
  call: { route: Route; arguments: { whole: string } | { cut: { start: string; bytes: number } } };
  grounds: Grounds;
}

export type Place = { host: string } | { folder: string };

export interface Shown {
  hold: Hold;
  shown: string;
  places: Place[];
}

export interface Grant {
  id: string;
  task: string;
  server: string;
  name: string;
  place: Place;
  waives: string[];
  expires: string;
  reviewer: string;
}

export interface Violation {
  attempt: string;
  target: string;
  killed: boolean;
}

export interface Receipt {
  /** As it was signed. */
  line: string;
  id: string;
  time: string;
  kind: string;
  event?: string;
  verdict?: string;
  agent?: string;
  user?: string;
  task?: string;
  root_task?: string;
  server?: string;
  source?: string;
  action?: string;
  requested?: string;
  risk?: string;
  trust?: number;
  hold?: string;
  link?: object;
  arguments_truncated?: boolean;
  seen?: { integrity: string; sensitivity: string };
  decision?: string;
  drift?: { score: number };
  layers?: string[];
  findings?: Finding[];
  found?: Record<string, string[]>;
  resolution?: { statement: { reviewer: string } };
  signed?: { statement: Omit<Grant, "id"> };
  violations?: Violation[];
}

export interface Outcome {
  decision: string;
  outcome: string;
  microseconds: number;
  violations?: Violation[];
}

export interface Page {
  receipts: string[];
  outcomes: string[];
  newest: string;
  older: string | null;
}

export interface Standing {
  agent: string;
  user: { issuer: string; name: string } | null;
  score: number;
  tier: string;
  flagged: boolean;
  suspended: boolean;
  may_delegate: boolean;
  tasks: { task: string; score: number }[];
  moves: { time: string; conduct: string; points: number; score: number; action?: string; task?: string }[];
}

export interface HostPattern {
  hosts: "public" | { beneath: string } | { name: string } | { addresses: string };
  port: number | null;
}

export interface Sandbox {
  always: Record<"read" | "write" | "exec" | "network", string[]>;
  ceiling: Record<"read" | "write" | "exec", string[]> & { network: HostPattern[] };
  isolation: string;
  limits: { memory: number; processes: number; seconds: number };
}

export interface Server {
  name: string;
  source: string;
  remote: boolean;
  pin: string | null;
  shut_out: string | null;
  label: { integrity: string; sensitivity: string };
  sandbox: Sandbox | null;
  tools: { name: string; description: string | null; risk: string; needs_approval: boolean; changed: boolean }[];
}

export type Child = Node | string | false | null | undefined | Child[];

export interface View {
  element: HTMLElement;
  /** Called each second, and when the address changes. `id` is what the address names within the view. */
  refresh(overview: Overview, id: string): Promise<void>;
}
