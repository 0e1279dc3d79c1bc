import type * as schema from "@grafana/schema";
import type * as bargauge from "@grafana/schema/dist/esm/raw/composable/bargauge/panelcfg/x/BarGaugePanelCfg_types.gen";
import type * as logs from "@grafana/schema/dist/esm/raw/composable/logs/panelcfg/x/LogsPanelCfg_types.gen";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as text from "@grafana/schema/dist/esm/raw/composable/text/panelcfg/x/TextPanelCfg_types.gen";
import type * as timeseries from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";

// JSON holds an enum's value, not its member.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;

export type Dashboard = Json<schema.Dashboard>;

// The dashboard's type leaves a panel's options open, so each kind is checked on its own.
type Panel<Options, Custom = never> = { options: Json<Partial<Options>>; custom?: Json<Custom> };

export type Panels = {
  bargauge: Panel<bargauge.Options>;
  logs: Panel<logs.Options>;
  stat: Panel<stat.Options>;
  table: Panel<table.Options, Partial<table.FieldConfig>>;
  text: Panel<text.Options>;
  timeseries: Panel<timeseries.Options, timeseries.FieldConfig>;
};
