/** What `linked_script` in workbench/ui/assets.py puts in front of loader.js. */
declare const sources: Record<string, string>;
