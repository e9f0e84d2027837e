BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1bd49d398cd23');
CREATE TABLE assessments (
	assessment_id VARCHAR(50) NOT NULL, 
	trace_id VARCHAR(50) NOT NULL, 
	name VARCHAR(250) NOT NULL, 
	assessment_type VARCHAR(20) NOT NULL, 
	value TEXT NOT NULL, 
	error TEXT, 
	created_timestamp BIGINT NOT NULL, 
	last_updated_timestamp BIGINT NOT NULL, 
	source_type VARCHAR(50) NOT NULL, 
	source_id VARCHAR(250), 
	run_id VARCHAR(32), 
	span_id VARCHAR(50), 
	rationale TEXT, 
	overrides VARCHAR(50), 
	valid BOOLEAN NOT NULL, 
	assessment_metadata TEXT, 
	CONSTRAINT assessments_pk PRIMARY KEY (assessment_id), 
	CONSTRAINT fk_assessments_trace_id FOREIGN KEY(trace_id) REFERENCES trace_info (request_id) ON DELETE CASCADE
);
CREATE TABLE "datasets" (
	dataset_uuid VARCHAR(36) NOT NULL, 
	experiment_id INTEGER NOT NULL, 
	name VARCHAR(500) NOT NULL, 
	digest VARCHAR(36) NOT NULL, 
	dataset_source_type VARCHAR(36) NOT NULL, 
	dataset_source TEXT NOT NULL, 
	dataset_schema TEXT, 
	dataset_profile TEXT, 
	CONSTRAINT dataset_pk PRIMARY KEY (experiment_id, name, digest), 
	CONSTRAINT fk_datasets_experiment_id_experiments FOREIGN KEY(experiment_id) REFERENCES experiments (experiment_id) ON DELETE CASCADE
);
CREATE TABLE endpoint_bindings (
	endpoint_id VARCHAR(36) NOT NULL, 
	resource_type VARCHAR(50) NOT NULL, 
	resource_id VARCHAR(255) NOT NULL, 
	created_at BIGINT NOT NULL, 
	created_by VARCHAR(255), 
	last_updated_at BIGINT NOT NULL, 
	last_updated_by VARCHAR(255), 
	CONSTRAINT endpoint_bindings_pk PRIMARY KEY (endpoint_id, resource_type, resource_id), 
	CONSTRAINT fk_endpoint_bindings_endpoint_id FOREIGN KEY(endpoint_id) REFERENCES endpoints (endpoint_id) ON DELETE CASCADE
);
CREATE TABLE endpoint_model_mappings (
	mapping_id VARCHAR(36) NOT NULL, 
	endpoint_id VARCHAR(36) NOT NULL, 
	model_definition_id VARCHAR(36) NOT NULL, 
	weight FLOAT NOT NULL, 
	created_by VARCHAR(255), 
	created_at BIGINT NOT NULL, 
	CONSTRAINT endpoint_model_mappings_pk PRIMARY KEY (mapping_id), 
	CONSTRAINT fk_endpoint_model_mappings_endpoint_id FOREIGN KEY(endpoint_id) REFERENCES endpoints (endpoint_id) ON DELETE CASCADE, 
	CONSTRAINT fk_endpoint_model_mappings_model_definition_id FOREIGN KEY(model_definition_id) REFERENCES model_definitions (model_definition_id)
);
CREATE TABLE endpoint_tags (
	"key" VARCHAR(250) NOT NULL, 
	value VARCHAR(5000), 
	endpoint_id VARCHAR(36) NOT NULL, 
	CONSTRAINT endpoint_tag_pk PRIMARY KEY ("key", endpoint_id), 
	CONSTRAINT fk_endpoint_tags_endpoint_id FOREIGN KEY(endpoint_id) REFERENCES endpoints (endpoint_id) ON DELETE CASCADE
);
CREATE TABLE endpoints (
	endpoint_id VARCHAR(36) NOT NULL, 
	name VARCHAR(255), 
	created_by VARCHAR(255), 
	created_at BIGINT NOT NULL, 
	last_updated_by VARCHAR(255), 
	last_updated_at BIGINT NOT NULL, 
	CONSTRAINT endpoints_pk PRIMARY KEY (endpoint_id)
);
CREATE TABLE entity_associations (
	association_id VARCHAR(36) NOT NULL, 
	source_type VARCHAR(36) NOT NULL, 
	source_id VARCHAR(36) NOT NULL, 
	destination_type VARCHAR(36) NOT NULL, 
	destination_id VARCHAR(36) NOT NULL, 
	created_time BIGINT, 
	CONSTRAINT entity_associations_pk PRIMARY KEY (source_type, source_id, destination_type, destination_id)
);
CREATE TABLE "evaluation_dataset_records" (
	dataset_record_id VARCHAR(36) NOT NULL, 
	dataset_id VARCHAR(36) NOT NULL, 
	inputs JSON NOT NULL, 
	expectations JSON, 
	tags JSON, 
	source JSON, 
	source_id VARCHAR(36), 
	source_type VARCHAR(255), 
	created_time BIGINT, 
	last_update_time BIGINT, 
	created_by VARCHAR(255), 
	last_updated_by VARCHAR(255), 
	input_hash VARCHAR(64) NOT NULL, outputs JSON, 
	CONSTRAINT evaluation_dataset_records_pk PRIMARY KEY (dataset_record_id), 
	CONSTRAINT fk_evaluation_dataset_records_dataset_id FOREIGN KEY(dataset_id) REFERENCES evaluation_datasets (dataset_id) ON DELETE CASCADE, 
	CONSTRAINT unique_dataset_input UNIQUE (dataset_id, input_hash)
);
CREATE TABLE evaluation_dataset_tags (
	dataset_id VARCHAR(36) NOT NULL, 
	"key" VARCHAR(255) NOT NULL, 
	value VARCHAR(5000), 
	CONSTRAINT evaluation_dataset_tags_pk PRIMARY KEY (dataset_id, "key"), 
	CONSTRAINT fk_evaluation_dataset_tags_dataset_id FOREIGN KEY(dataset_id) REFERENCES evaluation_datasets (dataset_id) ON DELETE CASCADE
);
CREATE TABLE evaluation_datasets (
	dataset_id VARCHAR(36) NOT NULL, 
	name VARCHAR(255) NOT NULL, 
	schema TEXT, 
	profile TEXT, 
	digest VARCHAR(64), 
	created_time BIGINT, 
	last_update_time BIGINT, 
	created_by VARCHAR(255), 
	last_updated_by VARCHAR(255), 
	CONSTRAINT evaluation_datasets_pk PRIMARY KEY (dataset_id)
);
CREATE TABLE experiment_tags (
	"key" VARCHAR(250) NOT NULL, 
	value VARCHAR(5000), 
	experiment_id INTEGER NOT NULL, 
	CONSTRAINT experiment_tag_pk PRIMARY KEY ("key", experiment_id), 
	FOREIGN KEY(experiment_id) REFERENCES experiments (experiment_id)
);
INSERT INTO "experiment_tags" VALUES('mlflow.experimentKind','custom_model_development',1);
CREATE TABLE experiments (
	experiment_id INTEGER NOT NULL, 
	name VARCHAR(256) NOT NULL, 
	artifact_location VARCHAR(256), 
	lifecycle_stage VARCHAR(32), creation_time BIGINT, last_update_time BIGINT, 
	CONSTRAINT experiment_pk PRIMARY KEY (experiment_id), 
	CONSTRAINT experiments_lifecycle_stage CHECK (lifecycle_stage IN ('active', 'deleted')), 
	UNIQUE (name)
);
INSERT INTO "experiments" VALUES(0,'Default','/data/work/mlruns/0','active',1798199875832,1798199875832);
INSERT INTO "experiments" VALUES(1,'sentinel_cls','file:///data/work/mlartifacts','active',1798199876009,1798199876009);
CREATE TABLE input_tags (
	input_uuid VARCHAR(36) NOT NULL, 
	name VARCHAR(255) NOT NULL, 
	value VARCHAR(500) NOT NULL, 
	CONSTRAINT input_tags_pk PRIMARY KEY (input_uuid, name)
);
CREATE TABLE inputs (
	input_uuid VARCHAR(36) NOT NULL, 
	source_type VARCHAR(36) NOT NULL, 
	source_id VARCHAR(36) NOT NULL, 
	destination_type VARCHAR(36) NOT NULL, 
	destination_id VARCHAR(36) NOT NULL, step BIGINT DEFAULT '0' NOT NULL, 
	CONSTRAINT inputs_pk PRIMARY KEY (source_type, source_id, destination_type, destination_id)
);
INSERT INTO "inputs" VALUES('25d98b8081044b72be7ee15511774978','RUN_OUTPUT','707aa869800d44b681401fe5475d0c0a','MODEL_OUTPUT','m-7079259f213c4785b69a6d22d9cdba06',0);
CREATE TABLE jobs (
	id VARCHAR(36) NOT NULL, 
	creation_time BIGINT NOT NULL, 
	function_fullname VARCHAR(500) NOT NULL, 
	params TEXT NOT NULL, 
	timeout FLOAT, 
	status INTEGER NOT NULL, 
	result TEXT, 
	retry_count INTEGER NOT NULL, 
	last_update_time BIGINT NOT NULL, 
	CONSTRAINT jobs_pk PRIMARY KEY (id)
);
CREATE TABLE "latest_metrics" (
	"key" VARCHAR(250) NOT NULL, 
	value FLOAT NOT NULL, 
	timestamp BIGINT, 
	step BIGINT NOT NULL, 
	is_nan BOOLEAN NOT NULL, 
	run_uuid VARCHAR(32) NOT NULL, 
	CONSTRAINT latest_metric_pk PRIMARY KEY ("key", run_uuid), 
	FOREIGN KEY(run_uuid) REFERENCES runs (run_uuid), 
	CHECK (is_nan IN (0, 1))
);
INSERT INTO "latest_metrics" VALUES('train_loss',3.65224540233612060546e-01,1798199885422,12,0,'707aa869800d44b681401fe5475d0c0a');
INSERT INTO "latest_metrics" VALUES('images_per_second',2.53936008125164926251e+03,1798199885422,12,0,'707aa869800d44b681401fe5475d0c0a');
INSERT INTO "latest_metrics" VALUES('learning_rate',1.66666666666666525575e-04,1798199885422,12,0,'707aa869800d44b681401fe5475d0c0a');
INSERT INTO "latest_metrics" VALUES('val_loss',2.28457541780581085966e-01,1798199885422,12,0,'707aa869800d44b681401fe5475d0c0a');
INSERT INTO "latest_metrics" VALUES('val_average_precision',1.0,1798199885422,12,0,'707aa869800d44b681401fe5475d0c0a');
INSERT INTO "latest_metrics" VALUES('best_epoch',2.0,1798199885445,0,0,'707aa869800d44b681401fe5475d0c0a');
INSERT INTO "latest_metrics" VALUES('best_val_average_precision',1.0,1798199885445,0,0,'707aa869800d44b681401fe5475d0c0a');
INSERT INTO "latest_metrics" VALUES('train_seconds',9.37441230199999608885e+00,1798199885445,0,0,'707aa869800d44b681401fe5475d0c0a');
INSERT INTO "latest_metrics" VALUES('trial_val_average_precision',1.0,1798199885472,1,0,'307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "latest_metrics" VALUES('best_val_average_precision',1.0,1798199886461,0,0,'307f5de48db44a5bb2b69e5ce63c4ab1');
CREATE TABLE logged_model_metrics (
	model_id VARCHAR(36) NOT NULL, 
	metric_name VARCHAR(500) NOT NULL, 
	metric_timestamp_ms BIGINT NOT NULL, 
	metric_step BIGINT NOT NULL, 
	metric_value FLOAT, 
	experiment_id INTEGER NOT NULL, 
	run_id VARCHAR(32) NOT NULL, 
	dataset_uuid VARCHAR(36), 
	dataset_name VARCHAR(500), 
	dataset_digest VARCHAR(36), 
	CONSTRAINT logged_model_metrics_pk PRIMARY KEY (model_id, metric_name, metric_timestamp_ms, metric_step, run_id), 
	CONSTRAINT fk_logged_model_metrics_experiment_id FOREIGN KEY(experiment_id) REFERENCES experiments (experiment_id), 
	CONSTRAINT fk_logged_model_metrics_model_id FOREIGN KEY(model_id) REFERENCES logged_models (model_id) ON DELETE CASCADE, 
	CONSTRAINT fk_logged_model_metrics_run_id FOREIGN KEY(run_id) REFERENCES runs (run_uuid) ON DELETE CASCADE
);
CREATE TABLE logged_model_params (
	model_id VARCHAR(36) NOT NULL, 
	experiment_id INTEGER NOT NULL, 
	param_key VARCHAR(255) NOT NULL, 
	param_value TEXT NOT NULL, 
	CONSTRAINT logged_model_params_pk PRIMARY KEY (model_id, param_key), 
	CONSTRAINT fk_logged_model_params_experiment_id FOREIGN KEY(experiment_id) REFERENCES experiments (experiment_id), 
	CONSTRAINT fk_logged_model_params_model_id FOREIGN KEY(model_id) REFERENCES logged_models (model_id) ON DELETE CASCADE
);
CREATE TABLE logged_model_tags (
	model_id VARCHAR(36) NOT NULL, 
	experiment_id INTEGER NOT NULL, 
	tag_key VARCHAR(255) NOT NULL, 
	tag_value TEXT NOT NULL, 
	CONSTRAINT logged_model_tags_pk PRIMARY KEY (model_id, tag_key), 
	CONSTRAINT fk_logged_model_tags_experiment_id FOREIGN KEY(experiment_id) REFERENCES experiments (experiment_id), 
	CONSTRAINT fk_logged_model_tags_model_id FOREIGN KEY(model_id) REFERENCES logged_models (model_id) ON DELETE CASCADE
);
CREATE TABLE logged_models (
	model_id VARCHAR(36) NOT NULL, 
	experiment_id INTEGER NOT NULL, 
	name VARCHAR(500) NOT NULL, 
	artifact_location VARCHAR(1000) NOT NULL, 
	creation_timestamp_ms BIGINT NOT NULL, 
	last_updated_timestamp_ms BIGINT NOT NULL, 
	status INTEGER NOT NULL, 
	lifecycle_stage VARCHAR(32), 
	model_type VARCHAR(500), 
	source_run_id VARCHAR(32), 
	status_message VARCHAR(1000), 
	CONSTRAINT logged_models_pk PRIMARY KEY (model_id), 
	CONSTRAINT logged_models_lifecycle_stage_check CHECK (lifecycle_stage IN ('active', 'deleted')), 
	CONSTRAINT fk_logged_models_experiment_id FOREIGN KEY(experiment_id) REFERENCES experiments (experiment_id) ON DELETE CASCADE
);
INSERT INTO "logged_models" VALUES('m-7079259f213c4785b69a6d22d9cdba06',1,'model','file:///data/work/mlartifacts/models/m-7079259f213c4785b69a6d22d9cdba06/artifacts',1798199885510,1798199886427,2,'active',NULL,'707aa869800d44b681401fe5475d0c0a',NULL);
CREATE TABLE "metrics" (
	"key" VARCHAR(250) NOT NULL, 
	value FLOAT NOT NULL, 
	timestamp BIGINT NOT NULL, 
	run_uuid VARCHAR(32) NOT NULL, 
	step BIGINT DEFAULT '0' NOT NULL, 
	is_nan BOOLEAN DEFAULT '0' NOT NULL, 
	CONSTRAINT metric_pk PRIMARY KEY ("key", timestamp, step, run_uuid, value, is_nan), 
	FOREIGN KEY(run_uuid) REFERENCES runs (run_uuid), 
	CHECK (is_nan IN (0, 1))
);
INSERT INTO "metrics" VALUES('train_loss',6.8381887674331665039e-01,1798199884981,'707aa869800d44b681401fe5475d0c0a',1,0);
INSERT INTO "metrics" VALUES('images_per_second',8.3432735616006073083e+02,1798199884981,'707aa869800d44b681401fe5475d0c0a',1,0);
INSERT INTO "metrics" VALUES('learning_rate',0.001,1798199884981,'707aa869800d44b681401fe5475d0c0a',1,0);
INSERT INTO "metrics" VALUES('val_loss',2.47319643354785873023e-01,1798199884981,'707aa869800d44b681401fe5475d0c0a',1,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199884981,'707aa869800d44b681401fe5475d0c0a',1,0);
INSERT INTO "metrics" VALUES('train_loss',6.03867650032043457031e-01,1798199885024,'707aa869800d44b681401fe5475d0c0a',2,0);
INSERT INTO "metrics" VALUES('images_per_second',2.02460694628651822319e+03,1798199885024,'707aa869800d44b681401fe5475d0c0a',2,0);
INSERT INTO "metrics" VALUES('learning_rate',0.002,1798199885024,'707aa869800d44b681401fe5475d0c0a',2,0);
INSERT INTO "metrics" VALUES('val_loss',2.22017883745958960473e-01,1798199885024,'707aa869800d44b681401fe5475d0c0a',2,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885024,'707aa869800d44b681401fe5475d0c0a',2,0);
INSERT INTO "metrics" VALUES('train_loss',4.61851060390472412109e-01,1798199885059,'707aa869800d44b681401fe5475d0c0a',3,0);
INSERT INTO "metrics" VALUES('images_per_second',2.79698935562742371976e+03,1798199885059,'707aa869800d44b681401fe5475d0c0a',3,0);
INSERT INTO "metrics" VALUES('learning_rate',0.003,1798199885059,'707aa869800d44b681401fe5475d0c0a',3,0);
INSERT INTO "metrics" VALUES('val_loss',0.226197810765596,1798199885059,'707aa869800d44b681401fe5475d0c0a',3,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885059,'707aa869800d44b681401fe5475d0c0a',3,0);
INSERT INTO "metrics" VALUES('train_loss',3.71832251548767089843e-01,1798199885100,'707aa869800d44b681401fe5475d0c0a',4,0);
INSERT INTO "metrics" VALUES('images_per_second',2.46715579573023751432e+03,1798199885100,'707aa869800d44b681401fe5475d0c0a',4,0);
INSERT INTO "metrics" VALUES('learning_rate',2.83333333333333310319e-03,1798199885100,'707aa869800d44b681401fe5475d0c0a',4,0);
INSERT INTO "metrics" VALUES('val_loss',2.27889365333604348995e-01,1798199885100,'707aa869800d44b681401fe5475d0c0a',4,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885100,'707aa869800d44b681401fe5475d0c0a',4,0);
INSERT INTO "metrics" VALUES('train_loss',3.85321080684661865234e-01,1798199885140,'707aa869800d44b681401fe5475d0c0a',5,0);
INSERT INTO "metrics" VALUES('images_per_second',2.63725620523738325568e+03,1798199885140,'707aa869800d44b681401fe5475d0c0a',5,0);
INSERT INTO "metrics" VALUES('learning_rate',0.0025,1798199885140,'707aa869800d44b681401fe5475d0c0a',5,0);
INSERT INTO "metrics" VALUES('val_loss',2.28007661092581886963e-01,1798199885140,'707aa869800d44b681401fe5475d0c0a',5,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885140,'707aa869800d44b681401fe5475d0c0a',5,0);
INSERT INTO "metrics" VALUES('train_loss',3.70914340019226074218e-01,1798199885180,'707aa869800d44b681401fe5475d0c0a',6,0);
INSERT INTO "metrics" VALUES('images_per_second',2.54154856077892554819e+03,1798199885180,'707aa869800d44b681401fe5475d0c0a',6,0);
INSERT INTO "metrics" VALUES('learning_rate',2.16666666666666700089e-03,1798199885180,'707aa869800d44b681401fe5475d0c0a',6,0);
INSERT INTO "metrics" VALUES('val_loss',2.28105128612853896852e-01,1798199885180,'707aa869800d44b681401fe5475d0c0a',6,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885180,'707aa869800d44b681401fe5475d0c0a',6,0);
INSERT INTO "metrics" VALUES('train_loss',3.70065391063690185546e-01,1798199885220,'707aa869800d44b681401fe5475d0c0a',7,0);
INSERT INTO "metrics" VALUES('images_per_second',2.4785510452605453793e+03,1798199885220,'707aa869800d44b681401fe5475d0c0a',7,0);
INSERT INTO "metrics" VALUES('learning_rate',1.83333333333333351605e-03,1798199885220,'707aa869800d44b681401fe5475d0c0a',7,0);
INSERT INTO "metrics" VALUES('val_loss',2.28153592531100596341e-01,1798199885220,'707aa869800d44b681401fe5475d0c0a',7,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885220,'707aa869800d44b681401fe5475d0c0a',7,0);
INSERT INTO "metrics" VALUES('train_loss',3.69546294212341308593e-01,1798199885261,'707aa869800d44b681401fe5475d0c0a',8,0);
INSERT INTO "metrics" VALUES('images_per_second',2.51159631488594095572e+03,1798199885261,'707aa869800d44b681401fe5475d0c0a',8,0);
INSERT INTO "metrics" VALUES('learning_rate',0.0015,1798199885261,'707aa869800d44b681401fe5475d0c0a',8,0);
INSERT INTO "metrics" VALUES('val_loss',2.28358782155816147918e-01,1798199885261,'707aa869800d44b681401fe5475d0c0a',8,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885261,'707aa869800d44b681401fe5475d0c0a',8,0);
INSERT INTO "metrics" VALUES('train_loss',3.52115631103515625e-01,1798199885300,'707aa869800d44b681401fe5475d0c0a',9,0);
INSERT INTO "metrics" VALUES('images_per_second',2.53101922245101559373e+03,1798199885300,'707aa869800d44b681401fe5475d0c0a',9,0);
INSERT INTO "metrics" VALUES('learning_rate',1.16666666666666654639e-03,1798199885300,'707aa869800d44b681401fe5475d0c0a',9,0);
INSERT INTO "metrics" VALUES('val_loss',2.28763318335504672873e-01,1798199885300,'707aa869800d44b681401fe5475d0c0a',9,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885300,'707aa869800d44b681401fe5475d0c0a',9,0);
INSERT INTO "metrics" VALUES('train_loss',3.82991373538970947265e-01,1798199885341,'707aa869800d44b681401fe5475d0c0a',10,0);
INSERT INTO "metrics" VALUES('images_per_second',2.49643555811213900606e+03,1798199885341,'707aa869800d44b681401fe5475d0c0a',10,0);
INSERT INTO "metrics" VALUES('learning_rate',8.33333333333333603661e-04,1798199885341,'707aa869800d44b681401fe5475d0c0a',10,0);
INSERT INTO "metrics" VALUES('val_loss',2.2853557528847567859e-01,1798199885341,'707aa869800d44b681401fe5475d0c0a',10,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885341,'707aa869800d44b681401fe5475d0c0a',10,0);
INSERT INTO "metrics" VALUES('train_loss',3.80263537168502807617e-01,1798199885382,'707aa869800d44b681401fe5475d0c0a',11,0);
INSERT INTO "metrics" VALUES('images_per_second',2.5318919483528852651e+03,1798199885382,'707aa869800d44b681401fe5475d0c0a',11,0);
INSERT INTO "metrics" VALUES('learning_rate',0.0005,1798199885382,'707aa869800d44b681401fe5475d0c0a',11,0);
INSERT INTO "metrics" VALUES('val_loss',2.28357147613444749767e-01,1798199885382,'707aa869800d44b681401fe5475d0c0a',11,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885382,'707aa869800d44b681401fe5475d0c0a',11,0);
INSERT INTO "metrics" VALUES('train_loss',3.65224540233612060546e-01,1798199885422,'707aa869800d44b681401fe5475d0c0a',12,0);
INSERT INTO "metrics" VALUES('images_per_second',2.53936008125164926251e+03,1798199885422,'707aa869800d44b681401fe5475d0c0a',12,0);
INSERT INTO "metrics" VALUES('learning_rate',1.66666666666666525575e-04,1798199885422,'707aa869800d44b681401fe5475d0c0a',12,0);
INSERT INTO "metrics" VALUES('val_loss',2.28457541780581085966e-01,1798199885422,'707aa869800d44b681401fe5475d0c0a',12,0);
INSERT INTO "metrics" VALUES('val_average_precision',1.0,1798199885422,'707aa869800d44b681401fe5475d0c0a',12,0);
INSERT INTO "metrics" VALUES('best_epoch',2.0,1798199885445,'707aa869800d44b681401fe5475d0c0a',0,0);
INSERT INTO "metrics" VALUES('best_val_average_precision',1.0,1798199885445,'707aa869800d44b681401fe5475d0c0a',0,0);
INSERT INTO "metrics" VALUES('train_seconds',9.37441230199999608885e+00,1798199885445,'707aa869800d44b681401fe5475d0c0a',0,0);
INSERT INTO "metrics" VALUES('trial_val_average_precision',1.0,1798199885472,'307f5de48db44a5bb2b69e5ce63c4ab1',1,0);
INSERT INTO "metrics" VALUES('best_val_average_precision',1.0,1798199886461,'307f5de48db44a5bb2b69e5ce63c4ab1',0,0);
CREATE TABLE model_definitions (
	model_definition_id VARCHAR(36) NOT NULL, 
	name VARCHAR(255) NOT NULL, 
	secret_id VARCHAR(36), 
	provider VARCHAR(64) NOT NULL, 
	model_name VARCHAR(256) NOT NULL, 
	created_by VARCHAR(255), 
	created_at BIGINT NOT NULL, 
	last_updated_by VARCHAR(255), 
	last_updated_at BIGINT NOT NULL, 
	CONSTRAINT model_definitions_pk PRIMARY KEY (model_definition_id), 
	CONSTRAINT fk_model_definitions_secret_id FOREIGN KEY(secret_id) REFERENCES secrets (secret_id) ON DELETE SET NULL
);
CREATE TABLE "model_version_tags" (
	"key" VARCHAR(250) NOT NULL, 
	value TEXT, 
	name VARCHAR(256) NOT NULL, 
	version INTEGER NOT NULL, 
	CONSTRAINT model_version_tag_pk PRIMARY KEY ("key", name, version), 
	FOREIGN KEY(name, version) REFERENCES model_versions (name, version) ON UPDATE CASCADE
);
INSERT INTO "model_version_tags" VALUES('variant','model','sentinel_cls',1);
CREATE TABLE "model_versions" (
	name VARCHAR(256) NOT NULL, 
	version INTEGER NOT NULL, 
	creation_time BIGINT, 
	last_updated_time BIGINT, 
	description VARCHAR(5000), 
	user_id VARCHAR(256), 
	current_stage VARCHAR(20), 
	source VARCHAR(500), 
	run_id VARCHAR(32), 
	status VARCHAR(20), 
	status_message VARCHAR(500), 
	run_link VARCHAR(500), storage_location VARCHAR(500), 
	CONSTRAINT model_version_pk PRIMARY KEY (name, version), 
	FOREIGN KEY(name) REFERENCES registered_models (name) ON UPDATE CASCADE
);
INSERT INTO "model_versions" VALUES('sentinel_cls',1,1798199887064,1798199887064,NULL,NULL,'None','file:///data/work/mlartifacts/models/m-7079259f213c4785b69a6d22d9cdba06/artifacts','707aa869800d44b681401fe5475d0c0a','READY',NULL,NULL,'file:///data/work/mlartifacts/models/m-7079259f213c4785b69a6d22d9cdba06/artifacts');
CREATE TABLE "params" (
	"key" VARCHAR(250) NOT NULL, 
	value VARCHAR(8000) NOT NULL, 
	run_uuid VARCHAR(32) NOT NULL, 
	CONSTRAINT param_pk PRIMARY KEY ("key", run_uuid), 
	FOREIGN KEY(run_uuid) REFERENCES runs (run_uuid)
);
INSERT INTO "params" VALUES('data.path','/data/chips','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('data.min_cover','0.5','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('data.skip_bad','False','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('split.by','auto','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('split.val','0.15','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('split.test','0.2','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('split.seed','0','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('model.weights','random','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('model.input_size','16','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('model.stages','1','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('train.epochs','12','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('train.device','cpu','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('train.precision','fp32','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('train.freeze','1','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('sweep.space','{"train.lr" = [0.003]}','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "params" VALUES('data.path','/data/chips','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.labels','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.positive','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.label_column','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.unlabelled','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.min_cover','0.5','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.bands','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.keep_bands','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.scale','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.offset','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.size','8','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.max_cloud','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.skip_bad','False','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.url','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.checksum','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('split.by','auto','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('split.val','0.15','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('split.test','0.2','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('split.seed','0','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('split.block_km','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('split.test_region','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('model.weights','random','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('model.bands','B02 B03 B04 B08','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('model.input_size','16','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('model.stages','1','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.name','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.epochs','12','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.lr','0.003','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.batch_size','16','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.seed','0','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.processes','1','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.device','cpu','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.precision','fp32','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.deterministic','False','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.optimizer','adamw','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.schedule','onecycle','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.weight_decay','0.01','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.freeze','1','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.balance','True','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.accumulate','1','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.clip','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.checkpoint_activations','False','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.compile','False','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.patience','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.augment','[]','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.stream','False','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.workers','None','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.fingerprint','3a8887babce803ad','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.chips','36','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.positives','12','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.splits','{''train'': 23, ''val'': 6, ''test'': 7}','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('data.split_by','by spatial block of 0.161 km','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.train_stem','True','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.new_bands','(3,)','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "params" VALUES('train.wake_epoch','0','707aa869800d44b681401fe5475d0c0a');
CREATE TABLE registered_model_aliases (
	alias VARCHAR(256) NOT NULL, 
	version INTEGER NOT NULL, 
	name VARCHAR(256) NOT NULL, 
	CONSTRAINT registered_model_alias_pk PRIMARY KEY (name, alias), 
	CONSTRAINT registered_model_alias_name_fkey FOREIGN KEY(name) REFERENCES registered_models (name) ON DELETE cascade ON UPDATE cascade
);
INSERT INTO "registered_model_aliases" VALUES('trained',1,'sentinel_cls');
CREATE TABLE registered_model_tags (
	"key" VARCHAR(250) NOT NULL, 
	value VARCHAR(5000), 
	name VARCHAR(256) NOT NULL, 
	CONSTRAINT registered_model_tag_pk PRIMARY KEY ("key", name), 
	FOREIGN KEY(name) REFERENCES registered_models (name) ON UPDATE cascade
);
CREATE TABLE registered_models (
	name VARCHAR(256) NOT NULL, 
	creation_time BIGINT, 
	last_updated_time BIGINT, 
	description VARCHAR(5000), 
	CONSTRAINT registered_model_pk PRIMARY KEY (name), 
	UNIQUE (name)
);
INSERT INTO "registered_models" VALUES('sentinel_cls',1798199886595,1798199887064,NULL);
CREATE TABLE "runs" (
	run_uuid VARCHAR(32) NOT NULL, 
	name VARCHAR(250), 
	source_type VARCHAR(20), 
	source_name VARCHAR(500), 
	entry_point_name VARCHAR(50), 
	user_id VARCHAR(256), 
	status VARCHAR(9), 
	start_time BIGINT, 
	end_time BIGINT, 
	source_version VARCHAR(50), 
	lifecycle_stage VARCHAR(20), 
	artifact_uri VARCHAR(200), 
	experiment_id INTEGER, deleted_time BIGINT, 
	CONSTRAINT run_pk PRIMARY KEY (run_uuid), 
	CONSTRAINT runs_lifecycle_stage CHECK (lifecycle_stage IN ('active', 'deleted')), 
	CONSTRAINT source_type CHECK (source_type IN ('NOTEBOOK', 'JOB', 'LOCAL', 'UNKNOWN', 'PROJECT')), 
	FOREIGN KEY(experiment_id) REFERENCES experiments (experiment_id), 
	CHECK (status IN ('SCHEDULED', 'FAILED', 'FINISHED', 'RUNNING', 'KILLED'))
);
INSERT INTO "runs" VALUES('307f5de48db44a5bb2b69e5ce63c4ab1','sweep chips train.lr','UNKNOWN','','','unknown','FINISHED',1798199876032,1798199886480,'','active','file:///data/work/mlartifacts/307f5de48db44a5bb2b69e5ce63c4ab1/artifacts',1,NULL);
INSERT INTO "runs" VALUES('707aa869800d44b681401fe5475d0c0a','#1 chips lr=0.003 device=cpu precision=fp32 freeze=1','UNKNOWN','','','unknown','FINISHED',1798199884914,1798199885457,'','active','file:///data/work/mlartifacts/707aa869800d44b681401fe5475d0c0a/artifacts',1,NULL);
INSERT INTO "runs" VALUES('75bdea04ebd14e61905b5860e574c77c','#2 chips','UNKNOWN','','','unknown','RUNNING',1798199887107,NULL,'','active','file:///data/work/mlartifacts/75bdea04ebd14e61905b5860e574c77c/artifacts',1,NULL);
CREATE TABLE scorer_versions (
	scorer_id VARCHAR(36) NOT NULL, 
	scorer_version INTEGER NOT NULL, 
	serialized_scorer TEXT NOT NULL, 
	creation_time BIGINT, 
	CONSTRAINT scorer_version_pk PRIMARY KEY (scorer_id, scorer_version), 
	CONSTRAINT fk_scorer_versions_scorer_id FOREIGN KEY(scorer_id) REFERENCES scorers (scorer_id) ON DELETE CASCADE
);
CREATE TABLE scorers (
	experiment_id INTEGER NOT NULL, 
	scorer_name VARCHAR(256) NOT NULL, 
	scorer_id VARCHAR(36) NOT NULL, 
	CONSTRAINT scorer_pk PRIMARY KEY (scorer_id), 
	CONSTRAINT fk_scorers_experiment_id FOREIGN KEY(experiment_id) REFERENCES experiments (experiment_id) ON DELETE CASCADE
);
CREATE TABLE secrets (
	secret_id VARCHAR(36) NOT NULL, 
	secret_name VARCHAR(255) NOT NULL, 
	encrypted_value BLOB NOT NULL, 
	wrapped_dek BLOB NOT NULL, 
	kek_version INTEGER NOT NULL, 
	masked_value VARCHAR(500) NOT NULL, 
	provider VARCHAR(64), 
	auth_config TEXT, 
	description TEXT, 
	created_by VARCHAR(255), 
	created_at BIGINT NOT NULL, 
	last_updated_by VARCHAR(255), 
	last_updated_at BIGINT NOT NULL, 
	CONSTRAINT secrets_pk PRIMARY KEY (secret_id)
);
CREATE TABLE spans (
	trace_id VARCHAR(50) NOT NULL, 
	experiment_id INTEGER NOT NULL, 
	span_id VARCHAR(50) NOT NULL, 
	parent_span_id VARCHAR(50), 
	name TEXT, 
	type VARCHAR(500), 
	status VARCHAR(50) NOT NULL, 
	start_time_unix_nano BIGINT NOT NULL, 
	end_time_unix_nano BIGINT, 
	duration_ns BIGINT GENERATED ALWAYS AS (end_time_unix_nano - start_time_unix_nano) STORED, 
	content TEXT NOT NULL, 
	CONSTRAINT spans_pk PRIMARY KEY (trace_id, span_id), 
	CONSTRAINT fk_spans_trace_id FOREIGN KEY(trace_id) REFERENCES trace_info (request_id) ON DELETE CASCADE, 
	CONSTRAINT fk_spans_experiment_id FOREIGN KEY(experiment_id) REFERENCES experiments (experiment_id)
);
CREATE TABLE "tags" (
	"key" VARCHAR(250) NOT NULL, 
	value VARCHAR(8000), 
	run_uuid VARCHAR(32) NOT NULL, 
	CONSTRAINT tag_pk PRIMARY KEY ("key", run_uuid), 
	FOREIGN KEY(run_uuid) REFERENCES runs (run_uuid)
);
INSERT INTO "tags" VALUES('data.fingerprint','3a8887babce803ad','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "tags" VALUES('mlflow.source.name','sentinel-cls','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "tags" VALUES('sentinel_cls.version','0.1.0','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "tags" VALUES('mlflow.source.git.commit','dea950d9560e6b88faf2b8995b412a58b52ea1d4','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "tags" VALUES('mlflow.runName','sweep chips train.lr','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "tags" VALUES('data.fingerprint','3a8887babce803ad','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "tags" VALUES('task','positive','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "tags" VALUES('mlflow.parentRunId','307f5de48db44a5bb2b69e5ce63c4ab1','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "tags" VALUES('mlflow.source.name','sentinel-cls','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "tags" VALUES('sentinel_cls.version','0.1.0','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "tags" VALUES('mlflow.source.git.commit','dea950d9560e6b88faf2b8995b412a58b52ea1d4','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "tags" VALUES('mlflow.runName','#1 chips lr=0.003 device=cpu precision=fp32 freeze=1','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "tags" VALUES('data.notes','Bands are named in the file (36 images)
Reflectance = value / 10000, from the range of values (36 images)','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "tags" VALUES('sentinel_cls.model.model','m-7079259f213c4785b69a6d22d9cdba06','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "tags" VALUES('sweep.best','True','707aa869800d44b681401fe5475d0c0a');
INSERT INTO "tags" VALUES('sweep.best_settings','{"train.lr" = 0.003}','307f5de48db44a5bb2b69e5ce63c4ab1');
INSERT INTO "tags" VALUES('mlflow.source.name','sentinel-cls','75bdea04ebd14e61905b5860e574c77c');
INSERT INTO "tags" VALUES('sentinel_cls.version','0.1.0','75bdea04ebd14e61905b5860e574c77c');
INSERT INTO "tags" VALUES('mlflow.source.git.commit','dea950d9560e6b88faf2b8995b412a58b52ea1d4','75bdea04ebd14e61905b5860e574c77c');
INSERT INTO "tags" VALUES('mlflow.runName','#2 chips','75bdea04ebd14e61905b5860e574c77c');
CREATE TABLE trace_info (
	request_id VARCHAR(50) NOT NULL, 
	experiment_id INTEGER NOT NULL, 
	timestamp_ms BIGINT NOT NULL, 
	execution_time_ms BIGINT, 
	status VARCHAR(50) NOT NULL, client_request_id VARCHAR(50), request_preview VARCHAR(1000), response_preview VARCHAR(1000), 
	CONSTRAINT trace_info_pk PRIMARY KEY (request_id), 
	CONSTRAINT fk_trace_info_experiment_id FOREIGN KEY(experiment_id) REFERENCES experiments (experiment_id)
);
CREATE TABLE "trace_request_metadata" (
	"key" VARCHAR(250) NOT NULL, 
	value VARCHAR(8000), 
	request_id VARCHAR(50) NOT NULL, 
	CONSTRAINT trace_request_metadata_pk PRIMARY KEY ("key", request_id), 
	CONSTRAINT fk_trace_request_metadata_request_id FOREIGN KEY(request_id) REFERENCES trace_info (request_id) ON DELETE CASCADE
);
CREATE TABLE "trace_tags" (
	"key" VARCHAR(250) NOT NULL, 
	value VARCHAR(8000), 
	request_id VARCHAR(50) NOT NULL, 
	CONSTRAINT trace_tag_pk PRIMARY KEY ("key", request_id), 
	CONSTRAINT fk_trace_tags_request_id FOREIGN KEY(request_id) REFERENCES trace_info (request_id) ON DELETE CASCADE
);
CREATE TABLE webhook_events (
	webhook_id VARCHAR(256) NOT NULL, 
	entity VARCHAR(50) NOT NULL, 
	action VARCHAR(50) NOT NULL, 
	CONSTRAINT webhook_event_pk PRIMARY KEY (webhook_id, entity, action), 
	FOREIGN KEY(webhook_id) REFERENCES webhooks (webhook_id) ON DELETE cascade
);
CREATE TABLE webhooks (
	webhook_id VARCHAR(256) NOT NULL, 
	name VARCHAR(256) NOT NULL, 
	description VARCHAR(1000), 
	url VARCHAR(500) NOT NULL, 
	status VARCHAR(20) DEFAULT 'ACTIVE' NOT NULL, 
	secret VARCHAR(1000), 
	creation_timestamp BIGINT, 
	last_updated_timestamp BIGINT, 
	deleted_timestamp BIGINT, 
	CONSTRAINT webhook_pk PRIMARY KEY (webhook_id)
);
CREATE INDEX index_metrics_run_uuid ON metrics (run_uuid);
CREATE INDEX index_latest_metrics_run_uuid ON latest_metrics (run_uuid);
CREATE INDEX index_inputs_destination_type_destination_id_source_type ON inputs (destination_type, destination_id, source_type);
CREATE INDEX index_inputs_input_uuid ON inputs (input_uuid);
CREATE INDEX index_params_run_uuid ON params (run_uuid);
CREATE INDEX index_trace_info_experiment_id_timestamp_ms ON trace_info (experiment_id, timestamp_ms);
CREATE INDEX index_trace_tags_request_id ON trace_tags (request_id);
CREATE INDEX index_trace_request_metadata_request_id ON trace_request_metadata (request_id);
CREATE INDEX index_tags_run_uuid ON tags (run_uuid);
CREATE INDEX index_datasets_experiment_id_dataset_source_type ON datasets (experiment_id, dataset_source_type);
CREATE INDEX index_datasets_dataset_uuid ON datasets (dataset_uuid);
CREATE INDEX index_logged_model_metrics_model_id ON logged_model_metrics (model_id);
CREATE INDEX index_assessments_trace_id_created_timestamp ON assessments (trace_id, created_timestamp);
CREATE INDEX index_assessments_run_id_created_timestamp ON assessments (run_id, created_timestamp);
CREATE INDEX index_assessments_last_updated_timestamp ON assessments (last_updated_timestamp);
CREATE INDEX index_assessments_assessment_type ON assessments (assessment_type);
CREATE INDEX index_spans_experiment_id ON spans (experiment_id);
CREATE INDEX index_spans_experiment_id_status_type ON spans (experiment_id, status, type);
CREATE INDEX index_spans_experiment_id_type_status ON spans (experiment_id, type, status);
CREATE INDEX index_spans_experiment_id_duration ON spans (experiment_id, duration_ns);
CREATE INDEX index_entity_associations_association_id ON entity_associations (association_id);
CREATE INDEX index_entity_associations_reverse_lookup ON entity_associations (destination_type, destination_id, source_type, source_id);
CREATE INDEX idx_webhooks_status ON webhooks (status);
CREATE INDEX idx_webhooks_name ON webhooks (name);
CREATE INDEX idx_webhook_events_entity ON webhook_events (entity);
CREATE INDEX idx_webhook_events_action ON webhook_events (action);
CREATE INDEX idx_webhook_events_entity_action ON webhook_events (entity, action);
CREATE UNIQUE INDEX index_scorers_experiment_id_scorer_name ON scorers (experiment_id, scorer_name);
CREATE INDEX index_scorer_versions_scorer_id ON scorer_versions (scorer_id);
CREATE INDEX index_evaluation_datasets_name ON evaluation_datasets (name);
CREATE INDEX index_evaluation_datasets_created_time ON evaluation_datasets (created_time);
CREATE INDEX index_evaluation_dataset_tags_dataset_id ON evaluation_dataset_tags (dataset_id);
CREATE INDEX index_evaluation_dataset_records_dataset_id ON evaluation_dataset_records (dataset_id);
CREATE INDEX index_jobs_function_status_creation_time ON jobs (function_fullname, status, creation_time);
CREATE UNIQUE INDEX unique_secret_name ON secrets (secret_name);
CREATE UNIQUE INDEX unique_endpoint_name ON endpoints (name);
CREATE UNIQUE INDEX unique_model_definition_name ON model_definitions (name);
CREATE INDEX index_model_definitions_secret_id ON model_definitions (secret_id);
CREATE INDEX index_model_definitions_provider ON model_definitions (provider);
CREATE INDEX index_endpoint_model_mappings_endpoint_id ON endpoint_model_mappings (endpoint_id);
CREATE INDEX index_endpoint_model_mappings_model_definition_id ON endpoint_model_mappings (model_definition_id);
CREATE UNIQUE INDEX unique_endpoint_model_mapping ON endpoint_model_mappings (endpoint_id, model_definition_id);
CREATE INDEX index_endpoint_tags_endpoint_id ON endpoint_tags (endpoint_id);
CREATE TRIGGER prevent_secrets_aad_mutation
BEFORE UPDATE ON secrets
FOR EACH ROW
WHEN OLD.secret_id != NEW.secret_id OR OLD.secret_name != NEW.secret_name
BEGIN
    SELECT RAISE(ABORT, 'secret_id and secret_name are immutable (used as AAD in encryption)');
END;
COMMIT;
PRAGMA user_version = 3008000;
