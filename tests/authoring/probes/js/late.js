export const WORD = "late";
