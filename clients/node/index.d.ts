/** A string is a category. null and NaN mean missing, and so does a name that is left out. */
export type Value = number | string | null;

export type Sample = readonly Value[] | Float32Array | Float64Array | { readonly [feature: string]: Value };

/** A number is Unix seconds, not milliseconds. A string is ISO 8601, and UTC unless it has a zone. */
export type Time = Date | number | string | null;

export type Label = string | number | boolean | null;

export interface ClientOptions {
  /** How long a call may take, in milliseconds, with its retries. 30,000 by default. */
  timeout?: number;
  /** For CURVE: the folder that `somstream keygen DIR --client NAME` made for this client. */
  keys?: string;
}

export interface SampleOptions {
  /** The names of the columns of x. */
  features?: readonly string[];
}

export interface LearnOptions extends SampleOptions {
  /** One for each sample, or one for all. It never changes what is learned. */
  time?: Time | readonly Time[] | Float64Array;
  /** Skips the rows that were learned before, as told by `time`. */
  only_new?: boolean;
  /** The same. */
  onlyNew?: boolean;
  /** Your own id for these samples, so that they count once if any program sends them again. */
  token?: string;
}

export interface AnswerOptions<Extra> extends SampleOptions {
  version?: string;
  /** More fields for the reply. */
  with?: readonly Extra[];
}

export type EncodeOptions = AnswerOptions<"residual" | "missing" | "label" | "position" | "second" | "energy">;
export type ClassifyOptions = AnswerOptions<"novelty" | "scores" | "reasons">;

export interface Learned {
  /** How many samples the model has learned so far. */
  seen: number;
  /** Whether the daemon already had these samples, from an attempt whose reply was lost. */
  duplicate: boolean;
  /** How many rows `only_new` left out. A duplicate has no count. */
  skipped?: number;
}

/** One sample's answer, as a batch gets it: an array for each field. */
export type Each<Fields> = { [Name in keyof Fields]: Exclude<Fields[Name], undefined>[] };

export interface Code {
  /** The winning unit, or -1 for a sample with no values. */
  code: number;
  distance: number | null;
  /** About 1 % of normal samples exceed 1. null while the model is young. */
  novelty: number | null;
  residual?: (number | null)[];
  missing?: number;
  label?: Label;
  position?: number[];
  second?: number;
  energy?: number[];
}

export interface Verdict {
  label: Label;
  confidence: number | null;
  novelty?: number | null;
  scores?: (number | null)[];
  /** Each feature's push towards the label. */
  reasons?: number[];
}

export type Encoded<Answer = Code> = Answer & { version: string };

/** `version` is null when the live model answered. */
export type Classified<Answer = Verdict> = Answer & { version: string | null; seen: number; classes?: Label[] };

export interface Model {
  readonly name: string;
  /** Resolves when the samples are on disk. Calls are learned in the order they were made, each exactly once. */
  learn(x: Sample, y?: Label, options?: LearnOptions): Promise<Learned>;
  learn(x: readonly Sample[], y?: readonly Label[], options?: LearnOptions): Promise<Learned>;
  encode(x: Sample, options?: EncodeOptions): Promise<Encoded>;
  encode(x: readonly Sample[], options?: EncodeOptions): Promise<Encoded<Each<Code>>>;
  classify(x: Sample, options?: ClassifyOptions): Promise<Classified>;
  classify(x: readonly Sample[], options?: ClassifyOptions): Promise<Classified<Each<Verdict>>>;
  /** For a model with categories, call `decode<Value>`. */
  decode<Cell extends Value = number | null>(code: number, version: string): Promise<Cell[]>;
  decode<Cell extends Value = number | null>(code: readonly number[], version: string): Promise<Cell[][]>;
  /** Makes the live model the latest version, and gives its name. */
  publish(): Promise<string>;
}

export class Client {
  /**
   * Connects in the background, and again whenever the daemon restarts. For daemons that share a PostgreSQL state,
   * join their endpoints with commas: calls go to the active one, and follow a takeover.
   */
  constructor(endpoint?: string, options?: ClientOptions);
  ping(): Promise<{ protocol: number; release: string; limits: Record<string, number> }>;
  /** Also succeeds if the model exists and has these options. */
  create(name: string, kind: "som" | "lvq" | "assom", options?: Record<string, unknown>): Promise<Model>;
  model(name: string): Model;
  /**
   * Calls that are under way fail. An open client keeps the process alive. It also lets the daemon forget this
   * client's producers, which takes a moment: await that before `process.exit`. It never rejects.
   */
  close(): Promise<void>;
}

export class SomstreamError extends Error {
  constructor(code: string, message: string, details?: Record<string, unknown>);
  /** The protocol's error code, or `unavailable` if there was no answer and nothing changed. */
  readonly code: string;
  readonly details: Record<string, unknown>;
}
