import { formatCount, formatNumber } from "../format.js";

export const formatRate = (stepsPerSecond: number) => `${formatNumber(stepsPerSecond)} steps/s`;
export const countOf = (count: number, noun: string) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
